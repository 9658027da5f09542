# Maximally interfered retrieval (MIR) replays the old frames whose loss rises most after a trial
# gradient step on the new frames.
defaults:
  - balanced

sampler:
  _target_: robot_cl.learn.methods.mir.MostInterfered
