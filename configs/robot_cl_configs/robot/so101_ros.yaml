# An SO-101 or SO-100 under ros2_control. It needs `controllers`.
defaults:
  - ros
  - arms/so101@_here_
