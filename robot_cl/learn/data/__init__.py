"""Turns stored episodes into training samples and batches."""
