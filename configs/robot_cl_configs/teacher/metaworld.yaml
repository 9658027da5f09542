# This teacher runs Meta-World's own scripted policies.
_target_: robot_cl_sim.MetaWorldTeacher
noise: 0.3
