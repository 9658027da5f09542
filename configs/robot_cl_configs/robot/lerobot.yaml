# Any LeRobot robot. `device` takes what LeRobot's commands take as --robot.*.
_target_: robot_cl_hardware.LeRobotRobot
device:
  type: null
calibration: null  # The file. By default LeRobot finds it by device.id.
legacy_calibration: null
cameras: {}  # By name: LeRobot's settings, and a crop.
joints: {}  # By name: source, unit, sign, offset, low, high, max_speed.
rate_hz: 50
max_speed: 1.0  # rad/s
units: rad  # Or deg, normalized or legacy_deg, with the gripper in percent.
name_prefix: ""
name_suffix: ""
release: false  # Whether to switch the torque off at the end, which drops the arm.
precautions:
  timeout_s: 0.25
  ramp: 0.15
  dry_run: false
  home: {}
