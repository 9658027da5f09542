# @package _global_
# Any of LeRobot's policies. The others here start from this.
policy:
  _target_: robot_cl_policies.LeRobotPolicy
  type: null  # LeRobot's name for it. By default, the checkpoint's.
  checkpoint: null  # A folder or a Hub id. Without one, the action expert is new.
  config: {}  # LeRobot's own settings, as in +policy.config.dropout=0.
  cameras: null  # A checkpoint's cameras and yours: {camera1: front, camera2: wrist}.
  joints: null  # Your joints, in a checkpoint's order.
  units: null  # A checkpoint's: one for all joints, or a list. By default, the episodes'.
  rate_hz: null  # A checkpoint's. By default, that of its data set, if that is on this machine.
  encoder: null  # Pretrained weights for a new ResNet.
  vision_layers: null  # Keep only SmolVLA's first vision layers.
  image_size: null  # Shrink images to this many pixels on their longer side.
  relative_actions: false  # Have a new model predict offsets from the joints.
  horizon_s: null  # The length of a chunk. By default, LeRobot's count of steps.
  replan_s: null  # How much of a chunk runs before the next is asked for.

train:
  steps: 20000
  batch_size: 8
  precision: auto
  checkpoint_s: 120

recipe:
  optimizer: adamw
  learning_rate: null  # As in the LeRobot policy's own config.
  weight_decay: 0.0001
  clip: 10
  consistency: 0  # What it does for these models has not been measured.
