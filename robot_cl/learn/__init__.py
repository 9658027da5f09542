"""Replay views, learning methods, the trainer and policy versions."""
