"""Corrects a camera whose driver stamps every image too early by the same time.

Such stamps look just like those of images that are really late. So they are corrected only for
usb_cam, whose release 0.8.1 is off by a random part of a second at each start, or if the config
says so.
"""

import logging
import math
import time
from typing import Any

from rcl_interfaces.srv import ListParameters

_HONEST_S = 0.1
"""Exposing and reading out an image may really take this long."""
_USB_CAM_S = 1 + _HONEST_S
_USB_CAM_PARAMETERS = {"io_method", "video_device"}
_STEADY_FRAMES = 5
_ASK_INTERVAL_S = 0.5
_log = logging.getLogger("robot_cl.ros")


class StampLag:
    """Measures how long before their publication a topic's images are stamped.

    The correction is the least lag that any image has had. It never grows, so images that fall
    behind, or that repeat, still count as late.

    Args:
        vouched: Whether the config says that the lag is only in the stamps.
    """

    def __init__(self, node: Any, topic: str, vouched: bool) -> None:
        self._node, self._topic, self._vouched = node, topic, vouched
        self._least_s, self._stamp, self._steady = math.inf, 0, 0
        self._clients: dict[str, Any] = {}
        self._answer: Any = None
        self._asked = -math.inf
        self.is_corrected = False

    def correction_s(self, stamp: int, published: int) -> float:
        """Takes an image's two times in nanoseconds, and returns what to add to its stamp."""
        lag_s = (published - stamp) / 1e9
        is_steady = stamp > self._stamp and abs(lag_s - self._least_s) < _HONEST_S
        self._steady = self._steady + 1 if is_steady else 0
        self._least_s, self._stamp = min(self._least_s, lag_s), stamp
        if not self.is_corrected and self._is_excused() and self._steady >= _STEADY_FRAMES:
            self.is_corrected = True
            _log.warning(
                "%s is stamped a steady %.2f s too early, so that is added to its stamps.",
                self._topic,
                self._least_s,
            )
        return max(self._least_s, 0.0) if self.is_corrected else 0.0

    def _is_excused(self) -> bool:
        if self._least_s <= _HONEST_S:
            return False
        return self._vouched or (self._least_s <= _USB_CAM_S and self._is_usb_cam())

    def _is_usb_cam(self) -> bool:
        """Tells it by its parameters, as its node may have any name. False until it answers."""
        if self._answer is not None and self._answer.done():
            return _USB_CAM_PARAMETERS.issubset(self._answer.result().result.names)
        # A server that has not yet discovered its client drops the answer, so ask again.
        if time.monotonic() - self._asked > _ASK_INTERVAL_S:
            self._asked = time.monotonic()
            self._ask()
        return False

    def _ask(self) -> None:
        if len(offers := self._node.get_publishers_info_by_topic(self._topic)) != 1:
            return
        service = f"{offers[0].node_namespace.rstrip('/')}/{offers[0].node_name}/list_parameters"
        if service not in self._clients:
            self._clients[service] = self._node.create_client(ListParameters, service)
        if self._clients[service].service_is_ready():
            if self._answer is not None:
                self._answer.cancel()
            self._answer = self._clients[service].call_async(ListParameters.Request())
