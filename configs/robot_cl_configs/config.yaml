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

# A teacher whose device has no buttons, such as a leader arm, uses the keyboard's buttons.
buttons:
  _target_: robot_cl_hardware.Keyboard
  moves: false

onnx:
  _target_: robot_cl_policies.onnx_policy.OnnxPolicy

# These keys set how a policy is trained. A policy's config may override them.
train:
  # The number of training steps per task. Earlier tasks do not add steps. With null, the number is
  # computed from `length`.
  steps: 1000
  length:
    # The number of training steps per second of new demonstrations, which are those of the task
    # that the parent version has not learned from. The result is kept between `least` and `most`.
    steps_per_s: 2.5
    least: 2000
    most: 8000
  # If this is set, training lasts this many minutes per task, and `steps` is ignored.
  minutes: null
  # The total number of samples per step, over all processes and all parts of `accumulate`.
  batch_size: 128
  # For gradient accumulation, each process splits its share of a batch into this many parts.
  accumulate: 1
  max_frames: null  # If this is set, each task is learned from at most this many of its frames.
  # With true, pauses are removed from the action chunks. With null, they are removed only in
  # episodes that were teleoperated, imported or recorded with the humanlike teacher.
  skip_idle: null
  augment:
    shift: 0  # The maximum random shift of an image, as a fraction of its height and width.
    light: 0  # The maximum random change in brightness, as a fraction of the brightness.
    # The number of views of each frame that are cached, one of them unaltered. This applies only if
    # `shift` or `light` is set and the outputs of a frozen encoder are cached.
    views: 4
  # Which weights of a LeRobot policy are trained: expert, lora or full. With null, the policy's own
  # LeRobot config decides.
  tune: null
  lora_rank: 16
  # The number of noise samples that SmolVLA trains on per training sample. They all share that
  # sample's prefix.
  draws: 1
  # One of fp32, bf16, fp16 and auto. auto chooses the fastest that the device supports.
  precision: fp32
  checkpointing: false  # With true, activations are recomputed in the backward pass to save memory.
  checkpoint_s: 15
  # The maximum disk space for decoded frames and encoder outputs, in GB. Whatever does not fit is
  # computed again each time that it is sampled.
  cache_gb: 20
  # The name of a Weights & Biases project. If this is set, the training curves are sent there as
  # well as to workspace/curves.
  wandb: null

# The methods take their default settings from these keys, which a policy's config may override. To
# change one for a single run, set the method's key, such as method.update.learning_rate.
recipe:
  optimizer: soap
  learning_rate: 0.003
  weight_decay: 0.01
  clip: null
  consistency: 0.5

gate:
  _target_: robot_cl.gate.sprt.Gate

asking:
  # The fraction of action chunks below the uncertainty threshold that `teach` still asks about, at
  # random. With null, it is target / 5, or (1 - target) / 5 with ask=specificity.
  random_share: null
  # `teach` asks about every action chunk until the teacher has rejected this many and accepted one.
  # With ask=specificity, the teacher must have accepted this many and rejected one.
  least: 15
  # The answers about earlier versions are ignored once later versions have this many rejections.
  # With ask=specificity, acceptances are counted instead.
  window: 60

# These keys set how a scripted teacher behaves in `teach`. The error is the largest difference
# between the policy's action and the teacher's own, in the units of the actions.
script:
  # The teacher accepts an action chunk if the error of its next action is at most this.
  tolerance: 0.12
  # The error of each of these joints is divided by the given factor.
  leniency: {wrist_roll: 2.5, gripper: 2}
  least_s: 0.6  # An intervention lasts at least this many seconds.
  # The teacher hands control back once the error has been below `tolerance` for this many seconds.
  agree_s: 0.2
  alarm: 0.2  # With ask=never, the teacher intervenes when the error stays above this threshold.
  alarm_s: 0.2  # The error must stay above `alarm` for this many seconds.

# These keys set how a reward model (`critic`) is trained and used.
judging:
  steps: 800  # The number of training steps for each task that the command asks for.
  batch_size: 16  # The number of episodes per batch. Five frames are sampled from each episode.
  learning_rate: 0.003
  weight_decay: 0.1
  augment:
    shift: 0.1
    light: 0.1
  pairs:
    spacing_s: 0.2  # The time between the two frames of a close pair, in seconds.
    # The progress between two frames is labelled as zero if less than this fraction of the pixels
    # differs in every camera.
    still: 0.01
    # The fraction of the sampled successes that are given another task's instruction. They are
    # labelled with zero progress, and as not done.
    wrong_instruction: 0.05
    # The fraction of a task's samples that come from failed episodes, if it has any.
    failures: 0.35
    # The fraction of the samples that come from the tasks that the command asks for, if the model
    # is also trained on other tasks.
    focus: 0.8
  sure: 0.8  # A task counts as done when the probability of success stays above this threshold.
  hold_s: 0.5  # The probability must stay above `sure` for this many seconds.
  least_successes: 5
  # For each task, training uses at most this many of the newest successes, and at most this many of
  # the newest failures.
  most_episodes: 200
  # The minimum for the true positive rate minus the false positive rate, in validation. A reward
  # model that scores less on a task does not judge that task.
  least_margin: 0.4
  # The minimum rank correlation between the estimated progress and time, in validation. A reward
  # model that scores less on a task does not judge that task.
  least_value_order: 0.6

practice:
  round: 20  # The number of episodes between two trainings.
  # A simulator or a person judges this many attempts per task. The reward model learns from those
  # labels, and judges the later attempts.
  labelled: 20
  # In simulation, those labelled attempts continue for this many seconds after the goal is reached.
  linger_s: 0.7
  # With critic, the reward model judges the attempts. With simulator, the simulator judges them, as
  # a control experiment.
  reward: critic
  # Exploration adds two offsets to the policy's actions: a stretch and slow noise.
  explore:
    # The stretch moves an action chunk further from the average over the scenes. It adds at most
    # this fraction of the chunk's own distance from that average.
    stretch: 0.6
    # The standard deviation of the noise, as a fraction of each action's range. With
    # method=residual, the learner sets this value itself.
    noise: 0.02
    limit: 0.06  # The maximum of both offsets together, as a fraction of each action's range.
    glide_s: 0.5  # The offsets take this many seconds to move from one value to the next.
  # If the recent success rate falls below this threshold, the current version runs some of the
  # episodes, without exploration.
  floor: 0.2
  # In simulation, the start states are chosen from this many candidate scenes per episode.
  candidates: 3
  # The fraction of simulated episodes that start from a stored state which has high progress and
  # has seldom been chosen.
  promising: 0.05
  # The fraction of simulated episodes that start just before an earlier failure.
  before_failure: 0.1
  # The number of simulated rollouts per task that measure the success rates `before` and `after`.
  rollouts: 100
  # With true, the learner runs in a separate process. With null, it does so only if the robot runs
  # in real time.
  background: null
  # The length of each round's training, as a fraction of train.steps. If train.steps is null,
  # train.length.least is used in its place.
  steps: 0.3
  # The overrides that the learner applies for each policy. Training on few scenes needs more
  # regularisation.
  recipes:
    flow:
      - policy.joint_noise=0.2
    small:
      - train.batch_size=64
      - train.augment.shift=0.05
      - policy.joint_noise=0.2
      - method.update.weight_decay=0.1
