# These are the speed limit (rad/s) and the home pose (rad) of the simulated SO-101. A physical
# SO-101 uses them both with LeRobot's driver and with ros2_control.
max_speed: 4.4
precautions:
  home:
    shoulder_pan: 0
    shoulder_lift: -0.45
    elbow_flex: 0.2
    wrist_flex: 1.55
    wrist_roll: -1.52
    gripper: 0.6
