"""ROS 2 topics as a robot. `controllers` and `urdf` read files, and need no ROS."""
