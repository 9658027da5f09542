# This config uses any Gymnasium environment with continuous actions as the simulator.
_target_: robot_cl_sim.GymRobot
# The id of the environment. A task's own `environment` overrides it.
environment: MountainCarContinuous-v0
settings: {}  # The keyword arguments for gymnasium.make.
imports: []  # The modules to import, so that they register their environments.
# The values that the policy sees as joints. Give a list of keys of the observation, or of indices
# into the flattened observation. With null, every value that is not part of an image is a joint.
joints: null
joint_names: null  # With null, the names are state_0, state_1 and so on.
action_names: null  # With null, the names are action_0, action_1 and so on.
# With null, every image in the observation is a camera. To choose and name the images, write {name:
# key}. The key `render` stands for the image that render() returns.
cameras: null
height: 64  # The image from render() is resized to this height and width, in pixels.
width: 64
rate_hz: 10  # The number of actions per second of a task's time limit.
repeat: 1  # The number of environment steps per action.
# With terminated, an episode succeeds if the environment terminates it. You can also give a key of
# `info`, such as is_success.
success: terminated
score: sum  # An episode's score is the sum of its rewards (sum), or its highest reward (max).
