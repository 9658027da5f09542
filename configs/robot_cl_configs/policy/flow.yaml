# @package _global_
# This is the default policy, a small flow-matching network. It suits both scripted and teleoperated
# demonstrations.
policy:
  _target_: robot_cl_policies.SmallPolicy
  # Images are resized to a square of this many pixels. With null, the size is the cameras' own, up
  # to 96.
  image_size: null
  crop: 1.0
  channels: 48
  keypoints: 32
  depth: 3
  width: 192
  history_s: 0.1
  aim: true
  flow_steps: 4
  horizon_s: 1.6
  # The robot executes this many seconds of an action chunk before it asks for the next one. With
  # null, the time is between 0.2 for fast demonstrations and 0.4 for slow ones.
  replan_s: null
  half_weight_s: 0.8
  dropout: 0
  joint_noise: 0.1

train:
  steps: null
  batch_size: 64
  augment:
    shift: 0.04
    light: 0.2

recipe:
  weight_decay: 0.1
