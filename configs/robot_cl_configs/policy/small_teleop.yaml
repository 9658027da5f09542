# @package _global_
# This is the small policy, with settings for a few dozen slow and unsteady demonstrations, such as
# teleoperated ones.
defaults:
  - small@policy

policy:
  horizon_s: 1.2
  replan_s: 0.4
  half_weight_s: 0.6
  dropout: 0.1
  joint_noise: 0.3

train:
  steps: 2000
  augment:
    shift: 0.05
    light: 0.2

recipe:
  weight_decay: 0.3
