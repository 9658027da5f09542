"""OpenCV, imported only when an image needs it."""

import functools
from typing import Any


@functools.cache
def opencv() -> Any:
    """Returns cv2, told not to spread work this small over threads, which only wastes CPU."""
    import cv2

    cv2.setNumThreads(1)
    return cv2
