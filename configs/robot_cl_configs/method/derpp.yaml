# DER++ replays a reservoir of frames. It also penalises the difference between the policy's outputs
# on those frames and its outputs at the end of their task.
defaults:
  - reservoir

losses:
  dark:
    _target_: robot_cl.learn.methods.derpp.DarkReplay
    # This is half of the paper's alpha, because our imitation loss is the mean over two half
    # batches.
    weight: 0.25
