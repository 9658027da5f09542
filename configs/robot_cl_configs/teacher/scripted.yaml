_target_: robot_cl_sim.ScriptedTeacher
noise_rad: 0.03
fumble_share: 0.5
grasp_site: grasp
gripper: gripper
# The position of the open gripper, in radians or metres. With null, it is the position in the arm's
# home keyframe.
gripper_open: null
# The position of the closed gripper, in radians or metres. With null, it is the joint's lower
# limit.
gripper_closed: null
