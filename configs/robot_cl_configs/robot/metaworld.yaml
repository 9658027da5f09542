_target_: robot_cl_sim.MetaWorldRobot
environment: reach-v3  # The name of the environment. A task's own `environment` overrides it.
joints: [0, 1, 2, 3]  # These values are the hand's position and the gripper's opening.
cameras: [corner4, gripperPOV]
height: 64
width: 64
rate_hz: 10
repeat: 2
success: success
# The score is the highest reward. An episode ends at its first success, so a sum of the rewards
# would favour slow episodes.
score: max
