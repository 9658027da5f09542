"""Improves a version from its own attempts, with an actor and a learner."""
