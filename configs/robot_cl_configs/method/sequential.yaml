# The lower baseline: plain fine-tuning on the new task alone.
defaults:
  - replay

keeper:
  budget: 0
