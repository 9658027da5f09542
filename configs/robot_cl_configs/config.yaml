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
