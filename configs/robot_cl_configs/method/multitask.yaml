# This is the upper baseline. It trains new weights on all tasks at once, so its cost grows with the
# number of tasks.
defaults:
  - balanced

from_scratch: true
sampler:
  new_share: null
