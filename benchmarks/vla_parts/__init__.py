"""The studies of vla.py."""
