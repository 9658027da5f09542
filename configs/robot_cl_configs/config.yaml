defaults:
  - _self_
  - robot: sim
  - teacher: scripted
  - policy: small
  - method: replay

catalog:
  _target_: robot_cl_sim.TaskCatalog

fitter:
  _target_: robot_cl_sim.fitting.fit_servos

wizard:
  _target_: robot_cl_hardware.setup.wizard.Wizard

buttons:  # For a teacher whose device has none, such as a leader arm.
  _target_: robot_cl_hardware.Keyboard
  moves: false

onnx:
  _target_: robot_cl_policies.onnx_policy.OnnxPolicy

train:  # A policy's config may set its own.
  steps: 1000  # For each task learned, however many came before.
  batch_size: 128  # Over all processes and parts.
  accumulate: 1  # Each process takes its share of a batch in this many parts.
  max_frames: null  # Learn each task from at most this many of its frames.
  skip_idle: null  # Leave pauses out of action chunks. By default, for people's or humanlike data.
  augment:
    shift: 0  # A share of the image's size.
    light: 0  # The relative change in brightness.
    views: 4  # With either, how many views of a frame are kept where encodings are cached.
  tune: null  # expert, lora or full. By default, what the LeRobot policy's own config says.
  lora_rank: 16
  draws: 1  # Noise draws that share each sample's prefix, in SmolVLA.
  precision: fp32  # Or bf16, fp16, or auto for the fastest that the device has.
  checkpointing: false  # Recompute activations, to save memory.
  checkpoint_s: 15
  cache_gb: 20  # Disk for decoded frames and encodings. What does not fit is made as it is drawn.

# A method's defaults, which a policy's config may set. To change one for a run, use method.distil
# or method.update.
recipe:
  distil: 0
  optimizer: soap
  learning_rate: 0.003
  weight_decay: 0.01
  clip: null

gate:
  drop: 0.2
  false_pass: 0.02
  false_refusal: 0.02
  round_pairs: 25
  max_pairs: 600
  offline_ratio: 1.25
  max_cases: 500

asking:
  random_share: null  # Of the plans that seem sure, this many are asked about anyway. See `Sag`.
  least: 15  # It asks about all until it has so many rejections, or for specificity acceptances.
  window: 60  # Earlier versions' answers are left out once later ones have so many of those.

script:  # How a scripted teacher behaves in `teach`. Errors are in the actions' own units.
  tolerance: 0.12  # It accepts a plan whose next action is this close to its own.
  leniency: {wrist_roll: 2.5, gripper: 2}  # These joints may be so many times as far off.
  least_s: 0.6  # It keeps control for this long,
  agree_s: 0.2  # and until the policy has agreed with it for this long.
  alarm: 0.2  # With ask=never it watches, and steps in at this error,
  alarm_s: 0.2  # once that has lasted this long.
