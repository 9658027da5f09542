"""The studies of human.py."""
