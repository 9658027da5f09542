# All ten tasks share one scene, and each task has a different goal.
tasks: [goal_0, goal_1, goal_2, goal_3, goal_4,
  goal_5, goal_6, goal_7, goal_8, goal_9]
tuning: [goal_tuning_0, goal_tuning_1, goal_tuning_2, goal_tuning_3, goal_tuning_4,
  goal_tuning_5, goal_tuning_6, goal_tuning_7, goal_tuning_8, goal_tuning_9]
robot: sim
teacher: scripted
