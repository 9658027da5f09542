# Moves the hand in space with a game controller.
_target_: robot_cl_sim.CartesianTeacher
controls:
  _target_: robot_cl_hardware.Gamepad
  screen: auto  # Or window, or terminal.
  dead_zone: 0.15
arm: null  # so101, an MJCF or a URDF. By default the simulator's own arm, or else so101.
hand: null  # The site or link between the jaws. By default the site `grasp`, or the only site.
prefix: ""  # Before the model's joint names, as left_ for one arm of a pair.
gripper: gripper
gripper_open: null  # The limit further from closed.
gripper_closed: null  # The joint's lower limit.
speed: 0.12  # m/s
turn_speed: 1.0  # rad/s
floor_m: 0.012  # The hand's least height above the base.
leash_m: 0.025  # How far the command may lead the hand.
