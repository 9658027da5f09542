# Elastic weight consolidation (EWC) penalises changes to the weights that were important for
# earlier tasks. It keeps no frames.
defaults:
  - sequential

losses:
  ewc:
    _target_: robot_cl.learn.methods.ewc.Ewc
    weight: 10000
    decay: 0.9
    batches: 50
