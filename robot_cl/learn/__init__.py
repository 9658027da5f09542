"""Replay views, learning methods, the trainer and policy versions."""

import os

# Read when torch is first imported. The optimiser factorises small matrices, which MPS may not.
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
