# This is Push-T (Chi et al., 2023). The joints, the actions and the camera have the same names as
# in the data set lerobot/pusht.
defaults:
  - gym

environment: gym_pusht/PushT-v0
imports: [gym_pusht]
settings: {obs_type: pixels_agent_pos}
joint_names: [motor_0, motor_1]
action_names: [motor_0, motor_1]
cameras: {image: pixels}
success: is_success
score: max
