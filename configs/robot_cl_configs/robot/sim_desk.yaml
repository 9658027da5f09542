# Like an SO-101 on a desk: 30 Hz, and light that differs from one episode to the next.
defaults:
  - sim

height: 128
width: 128
rate_hz: 30
randomize:
  lights: 0.4
