"""The reward model: its training, and how it detects success and labels episodes."""
