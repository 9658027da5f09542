# This is the weight averaging of ZSCL. At the end of a task, it replaces the weights with their
# mean over that task's training. It keeps no frames.
defaults:
  - sequential

update:
  _target_: robot_cl.learn.methods.zscl.Averaging
