# Each task has two steps and its own scene.
tasks: [long_0, long_1, long_2, long_3, long_4,
  long_5, long_6, long_7, long_8, long_9]
tuning: [long_tuning_0, long_tuning_1, long_tuning_2, long_tuning_3, long_tuning_4,
  long_tuning_5, long_tuning_6, long_tuning_7, long_tuning_8, long_tuning_9]
robot: sim
teacher: scripted
