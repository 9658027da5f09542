# Like two webcams in a room: 640x480, shadows, and light that keeps changing.
defaults:
  - sim

height: 480
width: 640
shadows: fast
randomize:
  daylight: true
