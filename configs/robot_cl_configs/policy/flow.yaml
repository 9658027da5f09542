# @package _global_
# The default, for any demonstrations.
policy:
  _target_: robot_cl_policies.SmallPolicy
  image_size: null  # The cameras' own, up to 96.
  crop: 1.0
  channels: 48
  keypoints: 32
  depth: 3
  width: 192
  history_s: 0.1
  aim: true
  flow_steps: 4
  horizon_s: 1.6
  replan_s: null  # From 0.2 for quick demonstrations to 0.4 for slow ones.
  half_weight_s: 0.8
  dropout: 0
  joint_noise: 0.1

train:
  steps: null
  batch_size: 64
  skip_idle: true
  augment:
    shift: 0.04
    light: 0.2

recipe:
  weight_decay: 0.1
