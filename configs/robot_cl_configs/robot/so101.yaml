# This config drives an SO-101 or SO-100 follower. The arm gets the same zero positions, limits,
# speed limit and home pose as the simulated arm.
defaults:
  - lerobot
  - arms/so101@_here_

device:
  type: so101_follower
  port: null
  id: null
joints:
  # The limits are in radians. They are needed because LeRobot calibrates this joint as a full turn.
  wrist_roll: {low: -2.74385, high: 2.84121}
  gripper: {offset: -0.17453}  # The offset is the angle of the closed gripper, in radians.
