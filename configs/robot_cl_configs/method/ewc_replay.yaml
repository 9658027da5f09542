# This is elastic weight consolidation (EWC) with a replay buffer.
defaults:
  - ewc

keeper:
  budget: null
losses:
  ewc:
    weight: 1
