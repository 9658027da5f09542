<?xml version="1.0"?>
<package format="3">
  <name>robot_cl</name>
  <version>0.1.0</version>
  <description>Launch files and nodes that deploy robot-cl's policies.</description>
  <maintainer email="maintainers@robot-cl.invalid">robot-cl maintainers</maintainer>
  <license>MIT</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>trajectory_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
