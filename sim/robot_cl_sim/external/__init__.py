"""Gymnasium and Meta-World environments as robots."""
