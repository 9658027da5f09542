_target_: robot_cl_sim.HumanlikeTeacher
regrasp_share: 0.3
grasp_site: grasp
gripper: gripper
gripper_open: null  # As in the arm's home keyframe.
gripper_closed: null  # The joint's lower limit.
