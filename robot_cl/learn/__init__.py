"""Plans a training, trains a policy, stores it as a version, and loads it again."""
