_target_: robot_cl_sim.HumanlikeTeacher
regrasp_share: 0.3
grasp_site: grasp
gripper: gripper
# The position of the open gripper, in radians or metres. With null, it is the position in the arm's
# home keyframe.
gripper_open: null
# The position of the closed gripper, in radians or metres. With null, it is the joint's lower
# limit.
gripper_closed: null
