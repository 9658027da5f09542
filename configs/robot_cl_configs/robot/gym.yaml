# Any Gymnasium environment with continuous actions.
_target_: robot_cl_sim.GymRobot
environment: MountainCarContinuous-v0  # Unless the task names one.
settings: {}  # For gymnasium.make.
imports: []  # Modules that register environments.
joints: null  # Keys of the observation, or places in it once flattened. By default, all but pictures.
joint_names: null  # By default state_0, state_1 and so on.
action_names: null  # By default action_0, action_1 and so on.
cameras: null  # By default, the observation's images. Or {name: key}; the key `render` is render().
height: 64  # Of the picture from render().
width: 64
rate_hz: 10  # Actions for each second of a task's time limit.
repeat: 1  # Steps of the environment for each action.
success: terminated  # Or a key of `info`, such as is_success.
score: sum  # Of an episode's rewards. Or max.
