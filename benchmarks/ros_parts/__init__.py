"""The parts of `ros.py`."""
