# This method freezes the policy, and trains a small actor that adds a residual to the policy's
# action chunks. The training follows RLPD (Ball et al., 2023).
defaults:
  - self_imitation

residual:
  _target_: robot_cl.learn.methods.residual.rlpd.Rlpd
  reach: 0.02  # The maximum residual, as a fraction of each action's range.
  width: 64
  critics: 10
  discount: 0.9  # The discount factor per 0.2 s.
  restraint: 0.01  # The weight of a penalty on the square of the residual.
  low_ratio: 0.5  # The number of updates per new transition, at first.
  high_ratio: 2  # The number of updates per new transition, once the Q-functions have settled.
  # The Q-functions have settled once their fraction of active units changes by at most this much in
  # one round.
  settled: 0.001
update:
  learning_rate: 0.001
