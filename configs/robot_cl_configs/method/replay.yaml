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
corrections:
  _target_: robot_cl.learn.corrections.Corrections
  share: 0.5  # Of a task's draws, the teacher's corrections get at least this,
  max_weight: 10  # unless each would be drawn over so many times as often as a demonstration's step.
  autonomous: 0  # The weight of the policy's unasked steps in a successful episode.
  lead_s: 1.0  # The policy's steps this long before a takeover
  lead_weight: 0.02  # have this weight.
  mix: 0.5  # PIER's lambda, b, alpha and beta.
  base: 10
  alpha: 1.5
  beta: 0.5
losses:
  imitation:
    _target_: robot_cl.learn.method.Imitation
update:
  _target_: robot_cl.learn.method.Descent
  optimizer: ${recipe.optimizer}
  learning_rate: ${recipe.learning_rate}
  weight_decay: ${recipe.weight_decay}
  clip: ${recipe.clip}
