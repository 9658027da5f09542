# An arm on ROS 2. As it stands, it reaches our driver node, which describes itself.
# For ros2_control, give `controllers`, or `joints` and `commands`.
_target_: robot_cl_hardware.RosRobot
namespace: null
controllers: null  # ros2_control's YAML file.
controller: null  # The active one, if several are loaded.
tf_prefix: null  # What $(var ...) in that file stands for.
joint_states: joint_states
commands: null
joints: null  # By name: source, unit, sign, offset, low, high, max_speed.
calibration: null
legacy_calibration: null
arms: null  # A pair: the keys above, under `left` and `right`.
cameras: null  # By name: a topic, or topic, qos and crop.
rate_hz: null  # The driver's, or else 50.
max_speed: null  # rad/s. The driver's, or else 1.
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
  home: null
