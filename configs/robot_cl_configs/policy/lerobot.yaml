# @package _global_
# This config trains any of LeRobot's policies. The configs for ACT, Diffusion Policy, SmolVLA and
# the pi0 family build on it.
policy:
  _target_: robot_cl_policies.LeRobotPolicy
  # LeRobot's name for the policy, such as act. With null, the checkpoint's type is used.
  type: null
  # The folder or Hub id of a checkpoint to start from. Without one, the action expert starts from
  # new weights.
  checkpoint: null
  config: {}  # Keys of LeRobot's own policy config, as in +policy.config.dropout=0.
  # Which of your cameras feeds each of the checkpoint's cameras, as in
  # {camera1: front, camera2: wrist}.
  cameras: null
  joints: null  # The names of your joints, in the order that the checkpoint expects.
  # The checkpoint's units, as one unit for all joints or as a list. With null, the episodes' units
  # are used. You must set this key if those are deg, normalized or legacy_deg, unless robot-cl
  # exported the checkpoint.
  units: null
  # The fps of the data that the checkpoint was trained on. With null, it is read from the
  # checkpoint's data set, if that data set is on this machine.
  rate_hz: null
  encoder: null  # The pretrained weights for the ResNet of a new model.
  vision_layers: null  # If this is set, SmolVLA keeps only this many of its first vision layers.
  # If this is set, larger images are shrunk to this many pixels on their longer side.
  image_size: null
  # With true, a new model predicts each action as an offset from the joint's position.
  relative_actions: false
  # The length of an action chunk, in seconds. With null, LeRobot's own number of steps is used.
  horizon_s: null
  # The robot executes this many seconds of an action chunk before it asks for the next one.
  replan_s: null

train:
  steps: 20000
  batch_size: 8
  precision: auto
  checkpoint_s: 120

recipe:
  optimizer: adamw
  learning_rate: null  # With null, the learning rate comes from the policy's own LeRobot config.
  weight_decay: 0.0001
  clip: 10
  consistency: 0  # The consistency loss is off, because its effect on these models is unknown.
