# This config drives an SO-101 or SO-100 through ros2_control. You must also give `controllers`.
defaults:
  - ros
  - arms/so101@_here_
