# This is the default method, experience replay. If the replay buffer has dropped frames, the policy
# is also trained to match its parent's outputs: on the new task's frames (distillation), and on
# kept frames with noise added to the joints (consistency).
defaults:
  - balanced

distil: 1
losses:
  consistency:
    _target_: robot_cl.learn.methods.losses.Consistency
    weight: ${recipe.consistency}
    joint_noise: 0.3
    share: 0.5
