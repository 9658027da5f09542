# This teacher moves the end effector in Cartesian space with a gamepad.
defaults:
  - browser  # That file describes the other keys.

controls:
  _target_: robot_cl_hardware.Gamepad
  screen: auto  # One of window, terminal and auto. auto opens a window if there is a display.
  dead_zone: 0.15
