# ESR is DER++ with a replay buffer of whole episodes. Both of its replay terms have the weight 0.2,
# which is written as 0.1 for `dark` (see derpp.yaml).
defaults:
  - derpp

keeper:
  _target_: robot_cl.learn.methods.buffers.WholeEpisodes
losses:
  imitation:
    earlier: 0.2
  dark:
    weight: 0.1
