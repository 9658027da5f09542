"""The parts of store.py."""
