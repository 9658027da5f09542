# An SO-101 or SO-100 follower, with the simulated arm's zero, limits, speed and home.
defaults:
  - lerobot
  - arms/so101@_here_

device:
  type: so101_follower
  port: null
  id: null
joints:
  wrist_roll: {low: -2.74385, high: 2.84121}  # LeRobot calibrates it as a full turn.
  gripper: {offset: -0.17453}  # Its angle when closed.
