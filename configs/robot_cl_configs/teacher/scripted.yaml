_target_: robot_cl_sim.ScriptedTeacher
noise_rad: 0.03
fumble_share: 0.5
grasp_site: grasp
gripper: gripper
gripper_open: null  # As in the arm's home keyframe.
gripper_closed: null  # The joint's lower limit.
