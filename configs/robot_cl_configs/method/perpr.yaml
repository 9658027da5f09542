# This is experience replay that keeps the episodes which were hardest to imitate.
defaults:
  - balanced

keeper:
  _target_: robot_cl.learn.methods.perpr.HardestEpisodes
