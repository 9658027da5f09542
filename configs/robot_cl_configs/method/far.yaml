# This is experience replay that samples the frames which the policy has forgotten most.
defaults:
  - balanced

sampler:
  _target_: robot_cl.learn.methods.far.MostForgotten
