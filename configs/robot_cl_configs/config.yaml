defaults:
  - _self_
  - robot: sim
  - teacher: scripted
  - policy: small
  - method: replay

catalog:
  _target_: robot_cl_sim.TaskCatalog

train:
  steps: 1000  # For each task learned, however many came before.
  batch_size: 128
  checkpoint_s: 15
  cache_gb: 20  # Disk for decoded frames. What does not fit is decoded as it is drawn.

gate:
  drop: 0.2
  false_pass: 0.02
  false_refusal: 0.02
  round_pairs: 25
  max_pairs: 600
  offline_ratio: 1.25
