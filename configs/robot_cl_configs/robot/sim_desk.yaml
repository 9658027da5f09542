# This simulator resembles an SO-101 on a desk. It runs at 30 Hz, and the lighting varies between
# episodes.
defaults:
  - sim

height: 128
width: 128
rate_hz: 30
randomize:
  lights: 0.4
