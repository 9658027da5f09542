# PackNet permanently reserves some of the weights for each task. It keeps no frames.
defaults:
  - sequential

structure:
  _target_: robot_cl.learn.methods.structures.PackNet
  prune: 0.75
  retrain: 0.5
