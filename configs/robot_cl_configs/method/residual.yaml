# This method freezes the policy, and trains a small actor that adds a residual to the policy's
# action chunks. The training follows RLPD (Ball et al., 2023).
defaults:
  - self_imitation

# The class robot_cl.learn.methods.residual.rlpd.Rlpd describes the keys under `residual`.
_target_: robot_cl.learn.methods.residual.train.ResidualMethod
update:
  learning_rate: 0.001
