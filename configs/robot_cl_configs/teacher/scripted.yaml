_target_: robot_cl_sim.ScriptedTeacher
noise_rad: 0.03
grasp_site: grasp
gripper: gripper
gripper_open: null  # As in the arm's home keyframe.
gripper_closed: null  # The joint's lower limit.
