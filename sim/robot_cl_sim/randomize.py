"""What varies between episodes, besides where the objects start."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import mujoco
import numpy as np

from robot_cl.core import Floats, InputError, unknown_name
from robot_cl.core.settings import Fraction, between, checked
from robot_cl_sim.materials import pattern_name
from robot_cl_sim.scene import TABLE
from robot_cl_sim.servos import scale_servos
from robot_cl_sim.task import PATTERNS

_PATTERNS = PATTERNS // 2
"""The other half is held out."""
_HELD_OUT_SCALE = 1.25
_MAX_GAINS = 0.95


@checked("robot.randomize")
@dataclass(frozen=True)
class Randomization:
    """Domain randomisation. Each number is the half-width of a uniform draw per episode."""

    textures: bool = False
    """A pattern and a tint for the table."""
    lights: Fraction = 0.0
    """The relative change in brightness, which also scales changes of colour and direction."""
    camera_m: Annotated[float, between(0, 0.5)] = 0.0
    camera_rad: Annotated[float, between(0, 1)] = 0.0
    gains: Annotated[float, between(0, _MAX_GAINS)] = 0.0
    """The relative change in each servo's stiffness and damping."""
    latency_s: Annotated[float, between(0, 1)] = 0.0
    """The longest added delay between a command and the servos, drawn from zero up."""
    held_out: bool = False
    """Draws only what is otherwise never drawn: other patterns, and camera poses and gains that
    lie up to a quarter beyond their ranges."""
    daylight: bool = False
    """Light from any side, warm or cool and dim or bright, which also drifts in an episode."""

    @classmethod
    def from_settings(cls, settings: object) -> "Randomization":
        if not isinstance(settings, Mapping):
            raise InputError(
                "robot.randomize is a group of keys. Set one, as in robot.randomize.lights=0.3, "
                "or all with robot=sim_randomized."
            )
        for key in settings:
            if key not in cls.__dataclass_fields__:
                raise unknown_name("key of robot.randomize", str(key), cls.__dataclass_fields__)
        return cls(**settings)

    def __post_init__(self) -> None:
        limit = _MAX_GAINS / _HELD_OUT_SCALE
        if self.held_out and self.gains > limit:
            raise InputError(f"With held_out, robot.randomize.gains must be at most {limit:g}.")

    @property
    def patterns(self) -> range:
        """The table textures that a scene must hold."""
        first = _PATTERNS if self.held_out else 0
        return range(first, first + _PATTERNS if self.textures else first)

    def apply(self, model: mujoco.MjModel, seed: int) -> tuple[mujoco.MjModel, float]:
        """Returns one episode's model and added latency in seconds. `model` is not changed."""
        if not any(vars(self).values()):
            return model, 0.0
        model = copy.copy(model)
        # One stream each, so that switching one on leaves the others' draws as they were.
        textures, lights, cameras, gains, latency = np.random.default_rng([seed, 1]).spawn(5)
        if self.textures:
            table = model.geom(TABLE)
            pattern = self.patterns[textures.integers(_PATTERNS)]
            table.matid = model.material(pattern_name(pattern)).id
            table.rgba[:3] = textures.uniform(0.35, 0.8) + textures.uniform(-0.12, 0.12, 3)
        if self.lights:
            tint = 1 + self.lights * (lights.uniform(-1, 1) + lights.uniform(-0.2, 0.2, 3))
            model.light_diffuse[:] *= tint.clip(0)
            model.vis.headlight.ambient[:] *= 1 + self.lights * lights.uniform(-0.5, 0.5)
            model.light_dir[:, :2] += self.lights * lights.uniform(-1, 1, (model.nlight, 2))
            model.light_dir[:] /= np.linalg.norm(model.light_dir, axis=1, keepdims=True)
        for camera in range(model.ncam if self.camera_m or self.camera_rad else 0):
            # A camera on the arm sits in a printed mount, which varies far less than a tripod.
            scale = 1.0 if model.cam_bodyid[camera] == 0 else 0.25
            shift, turn = scale * self._draw(cameras, 3)
            model.cam_pos[camera] += self.camera_m * shift
            mujoco.mju_quatIntegrate(model.cam_quat[camera], turn, self.camera_rad)
        if self.gains:
            scale_servos(model, 1 + self.gains * self._draw(gains, model.nu))
        return model, latency.uniform(0, self.latency_s)

    def _draw(self, rng: np.random.Generator, size: int) -> Floats:
        """Returns two vectors in [-1, 1], or, held out, two that each reach outside it."""
        draws = rng.uniform(-1, 1, (2, size))
        if self.held_out:
            largest = np.abs(draws).max(axis=1, keepdims=True)
            draws *= rng.uniform(1, _HELD_OUT_SCALE, (2, 1)) / largest
        return draws
