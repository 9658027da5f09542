# WMAR uses half of the replay buffer for the newest frames, and the other half for a reservoir of
# short sequences.
defaults:
  - uniform

keeper:
  _target_: robot_cl.learn.methods.wmar.RecentAndLongTerm
