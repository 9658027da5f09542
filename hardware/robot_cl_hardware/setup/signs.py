"""Has a person move an SO-101 by hand, to see whether it reads as the simulated one does."""

import math
from collections.abc import Callable, Mapping

from robot_cl.core import InputError

CLOSED_RAD = -0.17453
POSITIVE = {
    "shoulder_pan": "Swing the arm to its right, clockwise as seen from above",
    "shoulder_lift": "Lean the upper arm forward",
    "elbow_flex": "Lower the forearm",
    "wrist_flex": "Tip the gripper down",
    "wrist_roll": "Roll the gripper anticlockwise, as seen from the base",
    "gripper": "Open the gripper",
}
"""What makes each joint of the model increase, from its zero."""

_ZERO = (
    "Hold the arm at zero: upper arm upright, forearm and gripper level and pointing forward, the "
    "gripper closed with its moving jaw on top. Then press Enter."
)
_MIN_MOVE_RAD = 0.2
_BY_EYE_RAD = math.radians(8)
"""A pose held by hand is no better than this, so a smaller error leaves the calibration's zero."""
_TRIES = 3


def check_signs(
    read: Callable[[], Mapping[str, float]], ask: Callable[[str], str], closed: float
) -> dict[str, dict[str, float]]:
    """Returns the `sign` and `offset` of each joint that needs them.

    Args:
        closed: What a closed gripper should read.
    """
    ask(_ZERO)
    zero, joints = dict(read()), {}
    for name in POSITIVE:
        sign = _sign(name, read, ask)
        error = sign * zero[name] - (closed if name == "gripper" else 0)
        if abs(error) < _BY_EYE_RAD or ask(
            f"{name} read {math.degrees(error):+.0f}° at zero. Correct it? y or n [y]:"
        ).lower() in ("n", "no"):
            error = 0
        if (sign, error) != (1, 0):
            base = CLOSED_RAD - closed if name == "gripper" else 0
            joints[name] = {"sign": sign, "offset": round(base - error, 4)}
    return joints


def _sign(name: str, read: Callable[[], Mapping[str, float]], ask: Callable[[str], str]) -> int:
    problem = ""
    for _ in range(_TRIES):
        before = dict(read())
        ask(f"{problem}{POSITIVE[name]}, by about 30°. Keep it there, and press Enter.")
        moves = {joint: at - before[joint] for joint, at in read().items()}
        most = max(POSITIVE, key=lambda joint: abs(moves[joint]))
        if abs(moves[name]) > math.pi:
            raise InputError(
                f"The encoder of {name} wraps around within its travel. Turn it to its middle, and "
                "run `lerobot-calibrate`."
            )
        if abs(moves[name]) > max(_MIN_MOVE_RAD, abs(moves[most]) / 2):
            return 1 if moves[name] > 0 else -1
        moved = f"{most} moved instead" if abs(moves[most]) > _MIN_MOVE_RAD else "Nothing moved"
        problem = f"{moved}. "
    raise InputError(
        f"{name} does not respond. {problem}Check that it is limp, and the motors' ids with "
        "`lerobot-setup-motors`."
    )
