# Continue from the current version, rehearsing every earlier task in half of each batch.
_target_: robot_cl.learn.method.Method
from_scratch: false
keeper:
  _target_: robot_cl.learn.keepers.TaskBalanced
  budget: null
sampler:
  _target_: robot_cl.learn.samplers.Rehearsal
  new_share: 0.5
losses:
  imitation:
    _target_: robot_cl.learn.method.Imitation
update:
  _target_: robot_cl.learn.method.Descent
  optimizer: soap
  learning_rate: 0.003
  weight_decay: 0.01
