# This is the lower baseline: plain fine-tuning on the new task alone.
defaults:
  - balanced

keeper:
  budget: 0
