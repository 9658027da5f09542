# This is experience replay in which every frame has the same probability of being kept.
defaults:
  - uniform

keeper:
  _target_: robot_cl.learn.methods.buffers.Reservoir
