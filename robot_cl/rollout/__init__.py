"""Runs episodes: on a robot in real time, or in simulation in batches, and records them."""
