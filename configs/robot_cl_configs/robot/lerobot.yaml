# This config drives any LeRobot robot. `device` takes the settings that LeRobot's commands take as
# --robot.*.
_target_: robot_cl_hardware.LeRobotRobot
device:
  type: null
calibration: null  # The calibration file. With null, LeRobot finds the file by device.id.
legacy_calibration: null
# For each camera's name, give LeRobot's camera settings and optionally a `crop`, which is the
# [width, height] of a central region in pixels.
cameras: {}
# For each joint's name, you can give source, unit, sign, offset, low, high and max_speed.
joints: {}
rate_hz: 50
max_speed: 1.0  # The speed limit, in rad/s, of each joint that has no max_speed of its own.
# One of rad, deg, normalized and legacy_deg. With the last three, the gripper is in percent.
units: rad
name_prefix: ""
name_suffix: ""
release: false  # With true, the torque is switched off when the command ends, and the arm falls.
precautions:
  timeout_s: 0.25
  ramp: 0.15
  dry_run: false
  home: {}
