# All tasks share one cluttered desk, with textured objects in muted colours. The scripted humanlike
# teacher gives the demonstrations.
tasks: [realistic_0, realistic_1, realistic_2]
tuning: [realistic_tuning_0, realistic_tuning_1, realistic_tuning_2]
robot: sim_realistic
teacher: humanlike
