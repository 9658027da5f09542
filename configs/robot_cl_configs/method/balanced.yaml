# This is plain experience replay: half of each batch comes from the earlier tasks. The other
# methods build on this config. The class that a `_target_` names describes its keys, and gives the
# defaults of those that are not listed here.
_target_: robot_cl.learn.method.Method
keeper:
  _target_: robot_cl.learn.methods.buffers.TaskBalanced
  budget: null
  share: 1.0
sampler:
  _target_: robot_cl.learn.methods.samplers.ExperienceReplay
  new_share: 0.5
corrections:
  _target_: robot_cl.learn.methods.corrections.Corrections
experience:
  _target_: robot_cl.learn.methods.self_imitation.Experience
losses:
  imitation:
    _target_: robot_cl.learn.methods.losses.Imitation
    earlier: 1.0
update:
  _target_: robot_cl.learn.methods.optimizers.Descent
  optimizer: ${recipe.optimizer}
  learning_rate: ${recipe.learning_rate}
  weight_decay: ${recipe.weight_decay}
  clip: ${recipe.clip}
