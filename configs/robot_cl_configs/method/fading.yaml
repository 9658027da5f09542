# This is experience replay that samples the oldest frames least often.
defaults:
  - balanced

sampler:
  _target_: robot_cl.learn.methods.samplers.Fading
