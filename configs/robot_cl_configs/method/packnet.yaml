# PackNet permanently reserves some of the weights for each task. It keeps no frames.
defaults:
  - sequential

structure:
  _target_: robot_cl.learn.methods.packnet.PackNet
