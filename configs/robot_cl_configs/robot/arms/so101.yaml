# The simulated SO-101's speed limit and home, whatever drives the real one.
max_speed: 4.4
precautions:
  home:
    shoulder_pan: 0
    shoulder_lift: -0.45
    elbow_flex: 0.2
    wrist_flex: 1.55
    wrist_roll: -1.52
    gripper: 0.6
