"""The messages: openpi's, with our additions under the key `robot_cl`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robot_cl.core import (
    JOINTS,
    Camera,
    Chunk,
    Decision,
    Floats,
    Image,
    InputError,
    Observation,
    Request,
    Spec,
)
from robot_cl.core.text import printable
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.packing import MAX_PIXELS, Images, Jpeg
from robot_cl.inference.scheduling.jobs import Outcome

OURS, PROTOCOL = "robot_cl", 1
OUR_HEADER = "robot-cl-protocol"
"""The HTTP header by which a server recognizes a robot-cl client before its first request."""
MAX_CHUNK_S = 60.0

_EXACT_PIXELS = 128 * 128
"""An image up to this size is never compressed, because a policy sees its every pixel."""
_MAX_TEXT, _MAX_PAST, _MAX_DECISIONS = 2000, 16, 32
_LONG_S = 1e12
_STATE_KEYS = ("observation/state", "state", "observation.state")
_IMAGE_KEYS = ("observation/{}", "observation/{}_image", "observation.images.{}")


@dataclass(frozen=True)
class Greeting:
    """What a back end serves."""

    version: str
    spec: Spec
    chunk_s: float
    time_s: float
    """The time of one inference, after warming up."""
    history: int = 1
    """How many observations it reads, a period apart."""
    past_images: bool = True
    """False if it reads only the joints of the earlier ones."""
    max_bytes: int = 1 << 30
    """The maximum size of a request."""


@dataclass(frozen=True)
class Timing:
    """A request's timing. It uses durations, because no two clocks agree."""

    id: int
    budget_s: float
    """The time until the robot's action queue runs empty, minus the round trip."""
    age_s: float
    """The age of the observation, plus the round trip."""
    sent: float
    """The client's monotonic time. Only changes in its offset from the server's clock are used."""


def write_greeting(greeting: Greeting) -> dict[str, Any]:
    return {OURS: {**vars(greeting), "spec": greeting.spec.to_json(), "protocol": PROTOCOL}}


def read_greeting(message: Mapping[Any, Any]) -> Greeting:
    if not isinstance(fields := message.get(OURS), dict):
        raise InputError("It is not a robot-cl server. For openpi's, add an `openpi:` section.")
    if fields.get("protocol") != PROTOCOL:
        raise InputError("It speaks a newer protocol. Upgrade robot-cl here.")
    try:
        spec = Spec.from_json(fields["spec"])
    except (KeyError, TypeError, AttributeError):
        raise InputError("Its greeting has no readable spec.") from None
    times = _number(fields, "chunk_s", 1e-4, MAX_CHUNK_S), _number(fields, "time_s", 0, 3600)
    history = int(_number(fields, "history", 1, _MAX_PAST))
    return Greeting(
        printable(_text(fields, "version")),
        spec,
        *times,
        history,
        fields.get("past_images") is not False,
        int(_number(fields, "max_bytes", 1)),
    )


def write_request(
    request: Request, served: Greeting, timing: Timing, compress: bool
) -> dict[str, Any]:
    """Returns a request's message. Its joints must be in the order of the served spec."""

    def sensors(seen: Observation, images: bool = True) -> dict[str, Any]:
        held = seen.images.received if isinstance(seen.images, Images) else seen.images
        fields: dict[str, Any] = {_STATE_KEYS[0]: seen.joints}
        for name in served.spec.camera_names if images else ():
            image = held[name]
            if compress and not isinstance(image, Jpeg) and image.size > 3 * _EXACT_PIXELS:
                image = Jpeg.of(image)
            fields[_IMAGE_KEYS[2].format(name)] = image
        return fields

    now, past = request.observation.time, {}
    for ago in range(served.history - 1, 0, -1) if request.past else ():
        wanted = now - ago / served.spec.rate_hz
        nearest = min(request.past, key=lambda seen: abs(seen.time - wanted))
        past[nearest.time] = nearest
    pending = request.pending
    ours = {
        **vars(timing),
        "robot": request.robot_id,
        "episode": request.episode_id,
        "time": now,
        "delay_s": request.delay_s,
        "pending": pending and {k: getattr(pending, k) for k in ("actions", "start", "period")},
        "past": [sensors(seen, served.past_images) | {"time": time} for time, seen in past.items()],
    }
    return sensors(request.observation) | {"prompt": request.instruction, OURS: ours}


def read_request(
    message: Mapping[Any, Any], spec: Spec, client: str
) -> tuple[Request, Timing | None]:
    """Parses a request's message. The timing is None for a plain openpi client."""
    instruction = _text(message, "prompt")
    if OURS not in message:
        return Request(_observation(message, spec, 0.0), instruction, client, client, 0.0), None
    ours = _fields(message[OURS], OURS)
    time = _number(ours, "time")
    timing = Timing(
        int(_number(ours, "id")),
        _number(ours, "budget_s"),
        _number(ours, "age_s", 0),
        _number(ours, "sent"),
    )
    pending = None
    if ours.get("pending") is not None:
        plan = _fields(ours["pending"], "pending")
        pending = Chunk(
            read_actions(plan, spec), _number(plan, "start"), _number(plan, "period", 1e-4, 100)
        )
    if not isinstance(past := ours.get("past", []), list) or len(past) > _MAX_PAST:
        raise InputError(f"past must be a list of at most {_MAX_PAST} observations.")
    now = _observation(message, spec, time)
    request = Request(
        now,
        instruction,
        f"{client}/{_text(ours, 'robot')}"[:_MAX_TEXT],
        _text(ours, "episode"),
        time + timing.age_s + timing.budget_s,
        pending,
        [_earlier(_fields(seen, "past"), spec, now) for seen in past],
        _number(ours, "delay_s", 0, 3600) if "delay_s" in ours else 0.0,
    )
    return request, timing


def id_of(message: Mapping[Any, Any]) -> int | None:
    number = ours.get("id") if isinstance(ours := message.get(OURS), dict) else None
    return number if isinstance(number, int) else None


def write_reply(
    answer: Answer, number: int, decisions: Sequence[Decision], took_s: float
) -> dict[str, Any]:
    rows = [list(decision) for decision in decisions[-_MAX_DECISIONS:]]
    ours: dict[str, Any] = {"id": number, "decisions": rows}
    if (chunk := answer.chunk) is None:
        return {OURS: ours | {"declined": answer.reason[:_MAX_TEXT]}}
    ours |= {"period": chunk.period, "replan_s": chunk.replan_s, "version": chunk.version}
    return {"actions": chunk.actions, "server_timing": {"infer_ms": 1000 * took_s}, OURS: ours}


def read_reply(message: Mapping[Any, Any], spec: Spec) -> tuple[int, Answer]:
    """Returns a reply's id and answer. The chunk starts at 0, and the caller moves it."""
    ours = _fields(message.get(OURS), OURS)
    number = int(_number(ours, "id"))
    if not isinstance(rows := ours.get("decisions", []), list):
        raise InputError("decisions must be a list.")
    decisions = [_decision(row) for row in rows[:_MAX_DECISIONS]]
    if "declined" in ours:
        return number, Answer(Outcome.DECLINED, None, printable(_text(ours, "declined")), decisions)
    actions = read_actions(message, spec)
    period = _number(ours, "period", 1e-4, MAX_CHUNK_S / len(actions))
    replan_s = None if ours.get("replan_s") is None else _number(ours, "replan_s", 0)
    chunk = Chunk(actions, 0.0, period, printable(_text(ours, "version")), replan_s)
    return number, Answer(Outcome.ANSWERED, chunk, "", decisions)


def read_actions(fields: Mapping[Any, Any], spec: Spec) -> Floats:
    actions, width = _numbers(fields.get("actions"), "actions"), len(spec.action_names)
    if actions.ndim != 2 or actions.shape[1] != width or not 0 < len(actions) <= 10_000:
        raise InputError(f"actions must have the shape (steps, {width}), not {actions.shape}.")
    return actions


def _earlier(fields: Mapping[Any, Any], spec: Spec, now: Observation) -> Observation:
    """Parses a past observation. If it has only joints, it gets the present images."""
    time = _number(fields, "time")
    if fields.keys() - {"time", *_STATE_KEYS}:
        return _observation(fields, spec, time)
    return replace(_observation(fields, replace(spec, cameras=()), time), images=now.images)


def _observation(fields: Mapping[Any, Any], spec: Spec, time: float) -> Observation:
    given = next((fields[key] for key in _STATE_KEYS if key in fields), None)
    joints = _numbers(given, _STATE_KEYS[0])
    if joints.shape != (len(spec.joints),) or not np.isfinite(joints).all():
        named = ", ".join(f"{joint.name} ({joint.unit})" for joint in spec.joints)
        raise InputError(f"{_STATE_KEYS[0]} must be {len(spec.joints)} finite numbers: {named}.")
    images = {camera.name: _image(fields, camera) for camera in spec.cameras}
    return Observation(time, joints, Images(images), dict.fromkeys((JOINTS, *images), time))


def _image(fields: Mapping[Any, Any], camera: Camera) -> Image | Jpeg:
    keys = [key.format(camera.name) for key in _IMAGE_KEYS]
    nested = fields["images"] if isinstance(fields.get("images"), dict) else {}
    image = next((fields[key] for key in reversed(keys) if key in fields), nested.get(camera.name))
    if isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[0] == 3 != image.shape[2]:
        image = image.transpose(1, 2, 0)
    is_array = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
    if not isinstance(image, (np.ndarray, Jpeg)) or not (is_array or isinstance(image, Jpeg)):
        raise InputError(f"{keys[0]} must be a uint8 RGB image. Cameras are matched by name.")
    height, width, _ = image.shape
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{keys[0]} must have from 1 to {MAX_PIXELS:,} pixels.")
    if not math.isclose(width / height, camera.width / camera.height, rel_tol=0.05):
        raise InputError(
            f"{keys[0]} is {width}x{height}, another shape than the policy's "
            f"{camera.width}x{camera.height}. Send it at any size, but without padding."
        )
    return image


def _decision(row: Any) -> Decision:
    if not isinstance(row, list):
        raise InputError("A decision must be a list.")
    fields = dict(zip(Decision._fields, row, strict=False))
    words = (printable(_text(fields, key)) for key in ("action", "backend", "reason"))
    action, backend, reason = words
    return Decision(_number(fields, "time"), 0, action, backend, reason, _number(fields, "cost", 0))


def _fields(value: Any, name: str) -> Mapping[Any, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a map.")
    return value


def _numbers(value: Any, name: str) -> Floats:
    if isinstance(value, list) and all(isinstance(item, (int, float)) for item in value):
        value = np.array(value, float)
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf":
        raise InputError(f"{name} must be an array of numbers.")
    with np.errstate(all="ignore"):
        return value.astype(np.float64)


def _number(
    fields: Mapping[Any, Any], key: str, low: float = -_LONG_S, high: float = _LONG_S
) -> float:
    value = fields.get(key)
    if not isinstance(value, (int, float)) or not low <= value <= high:
        raise InputError(f"{key} must be a number from {low:g} to {high:g}.")
    return float(value)


def _text(fields: Mapping[Any, Any], key: str) -> str:
    value = fields.get(key)
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind == "U":
        value = value.tobytes().decode("utf-32-le", "replace").rstrip("\0")
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str) or len(value) > _MAX_TEXT:
        raise InputError(f"{key} must be text of at most {_MAX_TEXT:,} characters.")
    return value
