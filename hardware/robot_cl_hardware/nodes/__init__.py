"""ROS 2 nodes. Each is a module that `ros2 launch` starts through a wrapper in `ros/`."""
