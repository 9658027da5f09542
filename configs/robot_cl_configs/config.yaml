defaults:
  - _self_
  - robot: sim
  - teacher: scripted
  - policy: flow
  - method: replay
  - critic: small
  - suite: goal

catalog:
  _target_: robot_cl_sim.TaskCatalog

fitter:
  _target_: robot_cl_sim.fitting.fit_servos

desk:
  _target_: robot_cl_hardware.emulated.desk.EmulatedDesk

wizard:
  _target_: robot_cl_hardware.setup.wizard.Wizard

buttons:  # For a teacher whose device has none, such as a leader arm.
  _target_: robot_cl_hardware.Keyboard
  moves: false

onnx:
  _target_: robot_cl_policies.onnx_policy.OnnxPolicy

train:  # A policy's config may set its own.
  steps: 1000  # For each task learned, however many came before. null follows `length`.
  length:
    steps_per_s: 2.5  # For each second of the task's demonstrations that the parent has not learned.
    least: 2000
    most: 8000
  minutes: null  # Train for this long, in place of a number of steps.
  batch_size: 128  # Over all processes and parts.
  accumulate: 1  # Each process takes its share of a batch in this many parts.
  max_frames: null  # Learn each task from at most this many of its frames.
  skip_idle: null  # Leave pauses out of action chunks. By default, in people's or humanlike episodes.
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
  wandb: null  # A Weights & Biases project, to send the curves there as well as to workspace/curves.

# A method's defaults, which a policy's config may set. To change one for a run, use method's key.
recipe:
  optimizer: soap
  learning_rate: 0.003
  weight_decay: 0.01
  clip: null
  consistency: 0.5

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

judging:  # How a critic is trained and used.
  steps: 800  # For each task asked for.
  batch_size: 16  # Episodes, with five frames of each.
  learning_rate: 0.003
  weight_decay: 0.1
  augment:
    shift: 0.1
    light: 0.1
  pairs:
    spacing_s: 0.2  # Between neighbouring frames.
    still: 0.01  # Two frames show no progress if under this share of their pixels differ.
    wrong_instruction: 0.05  # The share of draws that are told another task, and show no progress.
    failures: 0.35  # The share of a task's draws that are failures, if it has any.
    focus: 0.8  # The share of the tasks asked for, if it knows others too.
  sure: 0.8  # A task is done once the critic's chance has stayed above this,
  hold_s: 0.5  # for this long.
  least_successes: 5
  most_episodes: 200  # The newest successes, and as many failures, of each task.
  least_margin: 0.4  # In its validation, the share of successes it sees less that of failures it takes for one.
  least_value_order: 0.6  # Below either, a critic judges nothing.

practice:
  round: 20  # Episodes between two trainings.
  labelled: 20  # A simulator or a person judges so many attempts of a task, for the critic to learn.
  linger_s: 0.7  # These go on for so long after a simulator's goal.
  reward: critic  # Or simulator, as a control.
  explore:  # An offset on the actions.
    stretch: 0.6  # It goes up to this share further from the usual aim than the policy would.
    noise: 0.02  # The spread of a random part, as a share of each range. A residual sets this itself.
    limit: 0.06  # The most of both together, as a share of each action's range.
    glide_s: 0.5  # It takes this long from one value to the next.
  floor: 0.2  # Below this success, the current version takes over some episodes.
  candidates: 3  # A simulator chooses each start among so many.
  promising: 0.05  # The shares of a simulator's episodes that start from a promising stored state,
  before_failure: 0.1  # and from just before a failure.
  rollouts: 100  # A simulator scores `before` and `after` with so many, for each task.
  background: null  # Whether the learner is a process of its own. By default, in real time.
  steps: 0.3  # A round's training, as a share of train.steps.
  recipes:  # By policy, overrides for the learner. Few scenes need more regularisation.
    flow:
      - policy.joint_noise=0.2
    small:
      - train.batch_size=64
      - train.augment.shift=0.05
      - policy.joint_noise=0.2
      - method.update.weight_decay=0.1
