# Offline Experience Replay applies self-imitation to the stored episodes, one task after another.
# The key memory= limits its replay buffer.
defaults:
  - self_imitation

dual: true
keeper:
  _target_: robot_cl.learn.methods.oer.ModelBased
