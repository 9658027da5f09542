# This teacher is an SO-101 or SO-100 leader arm. To use another of LeRobot's teleoperators, change
# `device`.
_target_: robot_cl_hardware.LeRobotLeader
device:
  type: so101_leader
  port: null
  id: null
calibration: null  # The calibration file. With null, LeRobot finds the file by device.id.
joints:
  gripper: {offset: -0.17453}  # The offset is the angle of the closed gripper, in radians.
