"""LeRobot's robots, teleoperators and cameras, without ROS."""
