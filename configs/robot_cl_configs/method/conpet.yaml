# ConPET trains a low-rank adapter for each task. The replay buffer is used only to train the
# selector, which chooses among the adapters.
defaults:
  - balanced

structure:
  _target_: robot_cl.learn.methods.conpet.Adapters
