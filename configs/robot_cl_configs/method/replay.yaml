# Continue from the current version, rehearsing every earlier task in half of each batch.
_target_: robot_cl.learn.method.Method
from_scratch: false
distil: ${recipe.distil}
keeper:
  _target_: robot_cl.learn.keepers.TaskBalanced
  budget: null
  share: 1.0
sampler:
  _target_: robot_cl.learn.samplers.Rehearsal
  new_share: 0.5
losses:
  imitation:
    _target_: robot_cl.learn.method.Imitation
update:
  _target_: robot_cl.learn.method.Descent
  optimizer: ${recipe.optimizer}
  learning_rate: ${recipe.learning_rate}
  weight_decay: ${recipe.weight_decay}
  clip: ${recipe.clip}
