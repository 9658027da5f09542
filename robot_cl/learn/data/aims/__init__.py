"""Finds, in a wrist camera's recordings, the point that the hand is going to."""
