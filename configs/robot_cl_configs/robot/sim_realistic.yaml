# This simulator resembles two webcams in a room. Its images are 640x480 and have shadows, and the
# lighting changes during each episode.
defaults:
  - sim

height: 480
width: 640
shadows: fast
randomize:
  daylight: true
