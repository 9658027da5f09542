# The lower baseline: plain fine-tuning on the new task alone.
defaults:
  - replay

distil: 0
keeper:
  budget: 0
