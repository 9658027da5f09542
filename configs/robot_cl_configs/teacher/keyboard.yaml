# This teacher moves the end effector in Cartesian space with the keyboard.
_target_: robot_cl_sim.CartesianTeacher
controls:
  _target_: robot_cl_hardware.Keyboard
  screen: auto  # One of window, terminal and auto. auto opens a window if there is a display.
# The model of the arm: so101, or an MJCF or URDF file. With null, it is the simulator's own arm, or
# else so101.
arm: null
# The end effector, which is the site or link between the jaws. With null, it is the site `grasp`,
# or else the model's only site.
hand: null
# The text that the robot puts before the model's joint names, such as left_ for one arm of a pair.
prefix: ""
gripper: gripper
# The position of the open gripper, in radians or metres. With null, it is the joint limit that is
# further from the closed position.
gripper_open: null
# The position of the closed gripper, in radians or metres. With null, it is the joint's lower
# limit.
gripper_closed: null
speed: 0.12  # The full speed of the end effector, in m/s.
turn_speed: 1.0  # The full speed of turning and tilting, in rad/s.
floor_m: 0.012  # The minimum height of the end effector above the base, in metres.
# The maximum distance between the commanded and the measured position of the end effector along
# each axis, in metres.
leash_m: 0.025
