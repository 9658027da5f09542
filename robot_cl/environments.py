"""Simulated tasks as Gymnasium environments. Importing this registers `robot_cl/TASK-v0` for each.

`robot_cl/Task-v0` takes any other, such as a tuning task, as `task=`, by its name or file.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from robot_cl import config
from robot_cl.control.safety import Safety
from robot_cl.core import JOINTS, Floats, Image, InputError, SimClock
from robot_cl.core.abilities import close
from robot_cl.rollout.robots import is_simulator
from robot_cl.rollout.runner import start_seed
from robot_cl.workspace.workspace import DEFAULT, Workspace

__all__ = ["TaskEnv"]

Seen = dict[str, NDArray[Any]]


class TaskEnv(gymnasium.Env[Seen, Floats]):
    """Observes the joints and each camera. The reward is 1 on success, which ends the episode.

    Actions pass through the same limits of position and speed as a policy's.

    Args:
        robot: A simulator's config, by its name or file.
        overrides: Hydra overrides, such as robot.height=128.
        workspace: The workspace whose tasks folder is searched too.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        *,
        robot: str = "sim",
        overrides: Sequence[str] = (),
        workspace: str | Path = DEFAULT,
        render_mode: str | None = None,
    ) -> None:
        self.task = Workspace(workspace).task(task)
        part = config.compose(overrides, robot=robot)["robot"]
        if not self.task.simulated or not is_simulator(part):
            raise InputError("An environment needs a task with a goal, and a simulator as robot=.")
        self._clock = SimClock()
        self._robot = part(clock=self._clock)
        spec = self._robot.spec
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": spec.rate_hz}
        # A joint may overshoot its range.
        joints = spaces.Box(-np.inf, np.inf, (len(spec.joints),), np.float64)
        cameras = {
            c.name: spaces.Box(0, 255, (c.height, c.width, 3), np.uint8) for c in spec.cameras
        }
        self.observation_space = spaces.Dict({JOINTS: joints, **cameras})  # type: ignore[assignment]
        values = spec.action.dimensions
        low = np.array([-np.inf if value.low is None else value.low for value in values])
        high = np.array([np.inf if value.high is None else value.high for value in values])
        self.action_space = spaces.Box(low, high, dtype=np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Seen, dict[str, Any]]:
        super().reset(seed=seed)
        spec = self._robot.spec
        self._robot.reset(self.task, start_seed("gymnasium", int(self.np_random.integers(1 << 62))))
        self._safety = Safety(spec, math.inf)
        self._steps_left = math.ceil(self.task.time_limit_s * spec.rate_hz - 1e-6)
        return self._observe(), {"instruction": self.task.instruction}

    def step(self, action: Floats) -> tuple[Seen, float, bool, bool, dict[str, Any]]:
        if (bounded := self._safety.bound(action)) is None:
            raise InputError(f"An action must be finite, not {action}.")
        now = self._clock.now()
        self._robot.act(self._safety.limit(bounded, self._last, now))
        self._clock.sleep_until(now + 1 / self._robot.spec.rate_hz)
        self._steps_left -= 1
        success = bool(self._robot.succeeded())
        info = {"instruction": self.task.instruction, "is_success": success}
        return self._observe(), float(success), success, self._steps_left <= 0, info

    def render(self) -> Any:
        """Returns the cameras side by side."""
        images: list[Image] = [*self._last.images.values()]
        return np.hstack(images) if self.render_mode and images else None

    def close(self) -> None:
        close(self._robot)

    def _observe(self) -> Seen:
        self._last = self._robot.observe()
        return {JOINTS: self._last.joints.copy(), **self._last.images}


def _register() -> None:
    robots = dict.fromkeys(config.compose(catalog=None)["catalog"]().names(), "sim")
    for name in sorted(config.options("suite")):
        suite = config.registered("suite", name).node
        robots |= dict.fromkeys(suite.get("tasks", ()), suite.get("robot", "sim"))
    entry = f"{__name__}:TaskEnv"
    gymnasium.register("robot_cl/Task-v0", entry)
    for task, robot in robots.items():
        if not Path(task).suffix:
            gymnasium.register(f"robot_cl/{task}-v0", entry, kwargs={"task": task, "robot": robot})


_register()
