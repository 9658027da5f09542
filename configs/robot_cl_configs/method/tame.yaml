# TAME splits the stream of episodes into tasks without using their task labels, and trains an
# expert for each of those tasks.
defaults:
  - balanced

structure:
  _target_: robot_cl.learn.methods.tame.Tame
