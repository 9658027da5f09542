# This teacher moves the end effector in Cartesian space with the keyboard.
defaults:
  - browser  # That file describes the other keys.

controls:
  _target_: robot_cl_hardware.Keyboard
  screen: auto  # One of window, terminal and auto. auto opens a window if there is a display.
