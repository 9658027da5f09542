# In each task, two objects look the same, and the instruction names one of them by its position.
tasks: [spatial_0, spatial_1, spatial_2, spatial_3, spatial_4,
  spatial_5, spatial_6, spatial_7, spatial_8, spatial_9]
tuning: [spatial_tuning_0, spatial_tuning_1, spatial_tuning_2, spatial_tuning_3, spatial_tuning_4,
  spatial_tuning_5, spatial_tuning_6, spatial_tuning_7, spatial_tuning_8, spatial_tuning_9]
robot: sim
teacher: scripted
