# This is experience replay that samples every kept frame equally often, whatever its task.
defaults:
  - balanced

sampler:
  _target_: robot_cl.learn.methods.samplers.Uniform
