# One cluttered desk of textured things in muted colours, from human-like demonstrations.
tasks: [realistic_0, realistic_1, realistic_2]
tuning: [realistic_tuning_0, realistic_tuning_1, realistic_tuning_2]
robot: sim_realistic
teacher: humanlike
