# This is plain experience replay: half of each batch comes from the earlier tasks. The other
# methods build on this config.
_target_: robot_cl.learn.method.Method
from_scratch: false
distil: 0
keeper:
  _target_: robot_cl.learn.methods.buffers.TaskBalanced
  budget: null
  share: 1.0
sampler:
  _target_: robot_cl.learn.methods.samplers.Rehearsal
  new_share: 0.5
corrections:
  _target_: robot_cl.learn.methods.corrections.Corrections
  # The teacher's corrections make up at least this fraction of a task's samples, unless
  # `max_weight` prevents that.
  share: 0.5
  # The maximum sampling weight of a step of a correction. A step of a demonstration has weight 1.
  max_weight: 10
  # The sampling weight of the policy's steps that the teacher was not asked about, in a successful
  # episode.
  autonomous: 0
  # The policy's steps within this many seconds before an intervention get `lead_weight`.
  lead_s: 1.0
  lead_weight: 0.02  # The sampling weight of those steps, if they would otherwise be trained on.
  # This key and the next three are lambda, b, alpha and beta of ASkDAgger's prioritised replay
  # (PIER).
  mix: 0.5
  base: 10
  alpha: 1.5
  beta: 0.5
practises: false
dual: false
# These keys weight the policy's own successes, in the tasks that it has practised. Their unit of
# time is the usual length of the task's demonstrations.
experience:
  _target_: robot_cl.learn.methods.self_imitation.Experience
  share: 0.6  # The policy's own successes make up at most this fraction of a task's samples.
  # A step has full weight if the rest of its episode took at most this much longer than the reward
  # model's progress at that step predicted.
  slack: 0.2
  # Beyond `slack`, a step's weight falls by a factor of e for each further delay of this length.
  temperature: 0.15
  # The return of a success is multiplied by this factor for each unit of time that it took.
  discount: 0.7
  # A success whose return is this fraction below the best return has 1/e of the best one's weight.
  return_temperature: 0.5
  half_life: 40  # The weight of a success halves after this many later successes.
  # With true, a failure in which the reward model saw another task done counts as a success of that
  # other task.
  hindsight: true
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
