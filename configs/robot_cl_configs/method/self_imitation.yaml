# Self-imitation trains on the good steps of the policy's own successes, as well as on the
# demonstrations.
defaults:
  - replay

practises: true
