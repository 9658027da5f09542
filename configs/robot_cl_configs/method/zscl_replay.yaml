# This is the weight averaging of ZSCL with a replay buffer.
defaults:
  - zscl

keeper:
  budget: null
