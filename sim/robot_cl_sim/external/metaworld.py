"""Meta-World's Sawyer (Yu et al., 2019), and its own scripted policies as a teacher."""

import warnings
from typing import Annotated, Any

import mujoco
import numpy as np

from robot_cl.core import (
    Camera,
    Guidance,
    Image,
    InputError,
    Observation,
    Proposal,
    Robot,
    Task,
    unknown_name,
)
from robot_cl.core.settings import between, checked
from robot_cl_sim.external.gym_robot import Environment, GymRobot
from robot_cl_sim.renderer import Renderer

_UNDRAWN = 5
"""A group of geoms that MuJoCo hides."""
_renderers: dict[tuple[str, tuple[Camera, ...]], Renderer] = {}


class MetaWorldRobot(GymRobot):
    """A Meta-World environment as a robot. Its cameras show the fingers, but not the arm.

    The arm's 66,000 triangles take nine tenths of the time in software rendering.
    """

    def _make(self, name: str) -> Environment:
        classes = _metaworld().env_dict.ALL_V3_ENVIRONMENTS
        if name not in classes:
            raise unknown_name("Meta-World environment", name, classes)
        env: Any = classes[name](**self._settings)
        # Its public interface has 50 start states a task, too few to keep some out of training.
        env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
        env._partially_observable = False  # Its policies read the goal. Ours see only `joints`.
        del env.sawyer_observation_space
        model = env.model
        known = [model.camera(index).name for index in range(model.ncam)]
        for camera in self._rendered:
            if camera.name not in known:
                raise unknown_name("camera", camera.name, known)
        of_arm = model.body_rootid[model.geom_bodyid] == model.body("hand").rootid
        model.geom_group[of_arm & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)] = _UNDRAWN
        quality = model.vis.quality
        quality.numquads, quality.numslices, quality.numstacks = 1, 12, 4
        made: Environment = env
        return made

    def _start(self, seed: int) -> Any:
        env: Any = self.env
        env.seed(seed)  # Its `reset` ignores the argument `seed`.
        return env.reset()[0]

    def _draw(self) -> dict[str, Image]:
        env: Any = self.env
        if (key := (self.environment, self._rendered)) not in _renderers:
            _renderers[key] = Renderer(env.model, self._rendered, False, prefix="", sites=True)
        images = _renderers[key].render(env.model, env.data)
        # These cameras hang upside down.
        return {n: x[::-1, ::-1].copy() if "corner" in n else x for n, x in images.items()}


@checked("teacher")
class MetaWorldTeacher:
    """Runs Meta-World's scripted policy with noise, and labels each step with the clean action.

    Args:
        noise: Each episode draws a standard deviation from 0 up to this, for the hand's motion.
    """

    def __init__(self, *, noise: Annotated[float, between(0, 2)] = 0.3) -> None:
        self._noise = noise

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        if not isinstance(robot, MetaWorldRobot):
            raise InputError("teacher=metaworld needs robot=metaworld.")
        self._robot = robot
        self._policy = _metaworld().policies.ENV_POLICY_MAP[robot.environment]()
        self._rng = np.random.default_rng([seed, 2])
        self._sigma = self._rng.uniform(0, self._noise)

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        with warnings.catch_warnings(action="ignore"):  # It warns that actions are clipped.
            target = np.clip(self._policy.get_action(self._robot.state.copy()), -1, 1).astype(float)
        return Guidance(target + np.append(self._rng.normal(0, self._sigma, 3), 0), target)


def _metaworld() -> Any:
    try:
        import metaworld.policies
    except ImportError:
        raise InputError(
            "Meta-World is not installed. It pins an older MuJoCo, so install it with: "
            "pip install imageio && pip install --no-deps metaworld==3.1.2"
        ) from None
    return metaworld
