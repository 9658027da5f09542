# Each task moves a different object, and has a different table and lighting.
tasks: [object_0, object_1, object_2, object_3, object_4,
  object_5, object_6, object_7, object_8, object_9]
tuning: [object_tuning_0, object_tuning_1, object_tuning_2, object_tuning_3, object_tuning_4,
  object_tuning_5, object_tuning_6, object_tuning_7, object_tuning_8, object_tuning_9]
robot: sim
teacher: scripted
