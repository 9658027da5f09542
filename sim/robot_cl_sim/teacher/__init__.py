"""Scripted teachers, which read the simulator's true state."""
