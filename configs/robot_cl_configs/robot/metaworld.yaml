_target_: robot_cl_sim.MetaWorldRobot
environment: reach-v3  # Unless the task names one.
joints: [0, 1, 2, 3]  # The hand's position and opening.
cameras: [corner4, gripperPOV]
height: 64
width: 64
rate_hz: 10
repeat: 2
success: success
score: max  # An episode ends at its success, so a sum would favour the slow.
