"""The studies of `teach.py`."""
