"""The studies of `scheduler.py`."""
