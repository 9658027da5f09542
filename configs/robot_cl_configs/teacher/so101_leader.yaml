# An SO-101 or SO-100 leader. For another of LeRobot's teleoperators, change `device`.
_target_: robot_cl_hardware.LeRobotLeader
device:
  type: so101_leader
  port: null
  id: null
calibration: null  # The file. By default LeRobot finds it by device.id.
joints:
  gripper: {offset: -0.17453}  # Its angle when closed.
