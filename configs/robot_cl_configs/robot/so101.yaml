# An SO-101 or SO-100 follower, with the simulated arm's zero, limits, speed and home.
defaults:
  - lerobot

device:
  type: so101_follower
  port: null
  id: null
max_speed: 4.4
joints:
  wrist_roll: {low: -2.74385, high: 2.84121}  # LeRobot calibrates it as a full turn.
  gripper: {offset: -0.17453}  # Its angle when closed.
precautions:
  home:
    shoulder_pan: 0
    shoulder_lift: -0.45
    elbow_flex: 0.2
    wrist_flex: 1.55
    wrist_roll: -1.52
    gripper: 0.6
