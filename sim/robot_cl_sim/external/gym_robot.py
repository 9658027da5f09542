"""A Gymnasium environment as a robot."""

import importlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np

from robot_cl.core import (
    JOINTS,
    ActionSpec,
    Camera,
    Clock,
    Dimension,
    Floats,
    Image,
    InputError,
    Observation,
    Spec,
    Task,
    unknown_name,
)
from robot_cl.core.abilities import environment_of
from robot_cl.core.opencv import opencv
from robot_cl.core.settings import between, checked
from robot_cl_sim.external.observations import Joints, Leaf, images_by_name, leaves

Environment = gymnasium.Env[Any, Any]

_UNIT = "native"
_RENDER = "render"
"""In place of a key of the observation: the picture that `render()` returns."""
_SCORES: dict[str, Callable[[list[float]], float]] = {"sum": sum, "max": max}
_INSTALL = {
    "gym_pusht": "It asks for a second OpenCV, which would overwrite ours, so install it with: "
    "pip install 'pymunk<7' shapely && pip install --no-deps gym-pusht==0.1.8"
}
_HEADER = 3
"""A snapshot is the seed's high and low 32 bits, the number of actions taken, and those actions."""

# Many environments draw with pygame, which would say this in every worker.
warnings.filterwarnings("ignore", "pkg_resources is deprecated", module="pygame")


@checked("robot")
class GymRobot:
    """A simulator that is `Scoring` and `Episodic`. Its world moves only when given an action.

    Args:
        environment: A registered id. A task's own `environment` takes its place, and must have
            the same spaces.
        settings: For `gymnasium.make`.
        imports: Modules that register environments.
        joints: What a policy sees: keys of the observation, such as `arm/angles` for a nested one,
            or places in the flattened observation. None: all but its pictures.
        joint_names: One for each value. None: state_0, state_1 and so on.
        action_names: Likewise. If joints have these names too, the actions are targets for them.
        cameras: None takes every image in the observation, and [] none. Or a key of the observation
            for each name, where "render" is what `render()` returns. [name] is short for that.
        height: Of the picture from `render()`, as is `width`. The others keep their size.
        rate_hz: Actions for each second of the task's time limit.
        repeat: Steps of the environment for each action.
        success: The key of `info` that says so, or "terminated".
        score: How the rewards of an episode make its score: "sum" or "max".

    Attributes:
        state: The environment's own last observation, for scripted teachers.
    """

    def __init__(
        self,
        clock: Clock,
        *,
        environment: str,
        settings: Mapping[str, Any] | None = None,
        imports: Sequence[str] = (),
        joints: Sequence[int | str] | None = None,
        joint_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        cameras: Mapping[str, str] | Sequence[str] | None = None,
        height: Annotated[int, between(8, 2048)] = 64,
        width: Annotated[int, between(8, 2048)] = 64,
        rate_hz: float = 10.0,
        repeat: Annotated[int, between(1, 1000)] = 1,
        success: str = "terminated",
        score: Literal["sum", "max"] = "sum",
    ) -> None:
        for key, value in (
            ("imports", imports),
            ("joints", joints),
            ("joint_names", joint_names),
            ("action_names", action_names),
            ("cameras", None if isinstance(cameras, Mapping) else cameras),
        ):
            if not isinstance(value, list | tuple | None):
                raise InputError(f"robot.{key} is a list: write robot.{key}=[{value}].")
        self._clock, self._repeat, self._success, self._score = clock, repeat, success, score
        self._settings, self._imports = dict(settings or {}), imports or ()
        listed = cameras if isinstance(cameras, Mapping) else dict.fromkeys(cameras or (), _RENDER)
        keys = {str(name): str(key) for name, key in listed.items()}
        self._rendered = tuple(Camera(n, height, width) for n in keys if keys[n] == _RENDER)
        self._default = environment
        self.environment, self.env = environment, self._make(environment)
        self._spaces = self._shapes()

        space = self.env.observation_space
        self._observed = images_by_name(space) if cameras is None else _images_at(space, keys)
        self._joints = Joints(space, joints)
        joint_names = _names("joint", joint_names, self._joints.names)
        numbered = [f"action_{index}" for index in range(self._spaces[1])]
        action_names = _names("action", action_names, numbered)
        self.spec = Spec(
            joints=tuple(Dimension(name, _UNIT) for name in joint_names),
            cameras=(
                *(Camera(name, *leaf.size) for name, leaf in self._observed.items()),
                *self._rendered,
            ),
            action=ActionSpec(
                _dimensions(self.env.action_space, action_names),
                # The verb `import` uses the same rule.
                space="joint" if set(action_names) <= set(joint_names) else "other",
            ),
            rate_hz=float(rate_hz),
        )
        self._task: Task | None = None

    def reset(self, task: Task, seed: int) -> None:
        name = environment_of(task)
        if name is None and task.simulated:
            raise InputError(f"{task.name} is a task of our own simulator. Use robot=sim.")
        if (name := name or self._default) != self.environment:
            self.env.close()
            self.environment = ""  # If the next line fails, the closed one must not be used.
            self.environment, self.env = name, self._make(name)
        if self._shapes() != self._spaces:
            raise InputError(
                f"{name} has other spaces than {self._default}. Set robot.environment={name}."
            )
        self._task, self._seed = task, seed
        self._actions = np.zeros(
            (math.ceil(task.time_limit_s * self.spec.rate_hz), self._spaces[1])
        )
        self._taken, self._ended, self._succeeded = 0, False, False
        self._rewards: list[float] = []
        self.state = self._start(seed)

    def observe(self) -> Observation:
        self._check_reset()
        now, images = self._clock.now(), self._draw() if self._rendered else {}
        images |= {name: leaf.image(self.state) for name, leaf in self._observed.items()}
        joints = self._joints.read(self.state)
        return Observation(now, joints, images, dict.fromkeys((JOINTS, *images), now))

    def act(self, action: Floats) -> None:
        """Steps the environment, unless it has ended or the time limit is used up."""
        self._check_reset()
        if self._taken == len(self._actions):
            return
        self._actions[self._taken] = action
        self._taken += 1
        space = self.env.action_space
        for _ in range(self._repeat):
            if not self._ended:
                command = np.array(action, space.dtype).reshape(space.shape or ())
                self.state, reward, terminated, truncated, info = self.env.step(command)
                self._rewards.append(float(reward))
                self._ended = bool(terminated or truncated)
                self._succeeded |= bool(self._success_in({"terminated": terminated, **info}))

    def hold(self) -> None:
        """Does nothing, because the environment moves only when it gets an action."""

    def succeeded(self) -> bool:
        return self._succeeded

    def episode_score(self) -> float:
        return _SCORES[self._score](self._rewards or [0.0])

    def episode_over(self) -> bool:
        return self._ended

    def snapshot(self) -> Floats:
        self._check_reset()
        return np.concatenate([[*divmod(self._seed, 1 << 32), self._taken], self._actions.ravel()])

    def restore(self, snapshot: Floats) -> None:
        """Replays the episode from its start, because Gymnasium cannot set a state."""
        high, low, taken = map(int, snapshot[:_HEADER])
        self.reset(self._check_reset(), high << 32 | low)
        for action in snapshot[_HEADER:].reshape(-1, self._spaces[1])[:taken]:
            self.act(action)

    def close(self) -> None:
        self.env.close()

    def _make(self, name: str) -> Environment:
        if len(self._rendered) > 1:
            raise InputError(
                "An environment renders one picture. For those in its observation, leave "
                "robot.cameras out, or give each name a key: 'robot.cameras={top:pixels/top}'."
            )
        drawing: dict[str, Any] = {"render_mode": "rgb_array"} if self._rendered else {}
        try:
            for module in self._imports:
                importlib.import_module(module)
            return gymnasium.make(name, **drawing | self._settings)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            hint = "Check robot.environment, robot.imports and robot.settings."
            if isinstance(error, ImportError):
                hint = next((_INSTALL[each] for each in self._imports if each in _INSTALL), hint)
            cause = str(error).rstrip(".")
            raise InputError(f"Cannot make the environment {name}: {cause}. {hint}") from error

    def _start(self, seed: int) -> Any:
        return self.env.reset(seed=seed)[0]

    def _draw(self) -> dict[str, Image]:
        cv2, [camera] = opencv(), self._rendered
        picture = np.ascontiguousarray(self.env.render())
        size = camera.width, camera.height
        return {camera.name: cv2.resize(picture, size, interpolation=cv2.INTER_AREA)}

    def _success_in(self, info: Mapping[str, Any]) -> Any:
        if self._success not in info:
            raise InputError(
                f"{self.environment} does not report {self._success}. Set robot.success to one "
                f"of: {', '.join(info)}."
            )
        return info[self._success]

    def _shapes(self) -> tuple[list[tuple[str, object]], int]:
        if not isinstance(self.env.action_space, gymnasium.spaces.Box):
            raise InputError(
                f"{self.environment} takes {self.env.action_space}, but a robot's actions are "
                "continuous. Wrap it so that it takes a Box."
            )
        flatdim = gymnasium.spaces.flatdim
        observed = [
            (leaf.key, leaf.space.shape if leaf.is_picture else flatdim(leaf.space))
            for leaf in leaves(self.env.observation_space)
        ]
        return observed, flatdim(self.env.action_space)

    def _check_reset(self) -> Task:
        if self._task is None:
            raise InputError("The environment has no task yet. Call reset(task, seed) first.")
        return self._task


def _images_at(space: Any, keys: Mapping[str, str]) -> dict[str, Leaf]:
    images = {leaf.key: leaf for leaf in leaves(space) if leaf.is_image}
    for key in keys.values():
        if key not in (known := [*images, _RENDER]):
            raise unknown_name("image for robot.cameras", key, known)
    return {name: images[key] for name, key in keys.items() if key != _RENDER}


def _names(kind: str, given: Sequence[str] | None, numbered: list[str]) -> list[str]:
    if given is None:
        return numbered
    if len(given) != len(numbered):
        raise InputError(
            f"robot.{kind}_names has {len(given)} names for {len(numbered)} {kind}s. Give one "
            "for each, in the environment's order."
        )
    return [str(name) for name in given]


def _dimensions(space: Any, names: Sequence[str]) -> tuple[Dimension, ...]:
    limits = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
    return tuple(
        Dimension(name, _UNIT, *(x if math.isfinite(x) else None for x in pair))
        for name, pair in zip(names, limits, strict=True)
    )
