# This config drives an arm over ROS 2. Without changes, it connects to our driver node, which
# supplies the description of the robot. For ros2_control, give either `controllers`, or both
# `joints` and `commands`.
_target_: robot_cl_hardware.RosRobot
namespace: null
controllers: null  # The path of ros2_control's YAML file.
# The name of the active controller, or a list of names. You need it if several loaded controllers
# share joints.
controller: null
tf_prefix: null  # This text replaces any $(var ...) in the joint names of the `controllers` file.
joint_states: joint_states
commands: null
# For each joint's name, you can give source, unit, sign, offset, low, high and max_speed.
joints: null
gripper:
  joint: null  # Its name in ROS. With null, it is the arm's only gripper.
  action: null  # Its action, if that is not in the `controllers` file, as for a Franka's hand.
  joint_states: null  # The topic of its position, if that is not the arm's.
  max_effort: null  # The force of its grip, in N or N m.
  range: null  # Its values in ROS at its lower and upper limit, if it has a scale of its own.
calibration: null
legacy_calibration: null
arms: null  # For a pair of arms, put the keys above under `left` and `right`.
cameras: null  # For each camera's name, give a topic, or the keys topic, qos, crop and steady_lag.
# The rate of the commands, in Hz. With null, it is our driver node's rate, or 50 without that node.
rate_hz: null
# The speed limit, in rad/s, of each joint that has no max_speed of its own. With null, it is our
# driver node's limit, or 1 without that node.
max_speed: null
units: rad
name_prefix: ""
name_suffix: ""
qos: auto
stamps: true
use_sim_time: null
connect_s: 5
precautions:
  timeout_s: null
  ramp: null
  dry_run: false
  # With null, our driver node's home pose is used, if there is one. docs/robots.md says how to
  # keep the arm where it is.
  home: null
