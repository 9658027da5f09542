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
  _target_: robot_cl_hardware.emulated.desk.EmulatedWorkcell

wizard:
  _target_: robot_cl_hardware.setup.wizard.Wizard

# A teacher whose device has no buttons, such as a leader arm, uses the keyboard's buttons.
buttons:
  _target_: robot_cl_hardware.Keyboard
  moves: false

onnx:
  _target_: robot_cl_policies.onnx_policy.OnnxPolicy

# The methods take their default settings from these keys, which a policy's config may override. To
# change one for a single run, set the method's key, such as method.update.learning_rate.
recipe:
  optimizer: soap
  learning_rate: 0.003
  weight_decay: 0.01
  clip: null
  consistency: 0.5

# Each class below declares its section's keys, with their defaults, limits and descriptions.
train:
  _target_: robot_cl.learn.config.TrainConfig

gate:
  _target_: robot_cl.gate.sprt.Gate

asking:
  _target_: robot_cl.teaching.sag.AskingConfig

script:
  _target_: robot_cl.teaching.script.ScriptConfig

judging:
  _target_: robot_cl.reward.settings.Judging

practice:
  _target_: robot_cl.practice.settings.PracticeConfig
