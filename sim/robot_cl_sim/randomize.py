"""What varies between episodes, besides where the objects start."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, fields

import mujoco
import numpy as np

from robot_cl.core import InputError, check_range, unknown_name
from robot_cl_sim.scene import PATTERNS, TABLE, pattern_name


@dataclass(frozen=True)
class Randomization:
    """Half-widths of uniform draws, made once an episode. Zero switches one off."""

    textures: bool = False
    """A pattern and a tint for the table."""
    lights: float = 0.0
    """The relative change in brightness, which also scales changes of colour and direction."""
    camera_m: float = 0.0
    camera_rad: float = 0.0
    gains: float = 0.0
    """The relative change in each servo's stiffness and damping."""
    latency_s: float = 0.0
    """The longest added delay between a command and the servos, drawn from zero up."""

    @classmethod
    def from_settings(cls, settings: object) -> "Randomization":
        if not isinstance(settings, Mapping):
            raise InputError(
                "robot.randomize is a group of keys. Set one, as in robot.randomize.lights=0.3, "
                "or all with robot=sim_randomized."
            )
        known = [field.name for field in fields(cls)]
        for key in settings.keys() - known:
            raise unknown_name("key of robot.randomize", str(key), known)
        return cls(**settings)

    def __post_init__(self) -> None:
        if not isinstance(self.textures, bool):
            raise InputError("robot.randomize.textures must be true or false.")
        limits = {"lights": 1, "camera_m": 0.5, "camera_rad": 1, "gains": 0.95, "latency_s": 1}
        for key, high in limits.items():
            check_range(f"robot.randomize.{key}", getattr(self, key), 0, high)

    def apply(self, model: mujoco.MjModel, seed: int) -> tuple[mujoco.MjModel, float]:
        """Returns one episode's model and added latency in seconds. `model` is not changed."""
        if not any(vars(self).values()):
            return model, 0.0
        model = copy.copy(model)
        # One stream each, so that switching one on leaves the others' draws as they were.
        textures, lights, cameras, gains, latency = np.random.default_rng([seed, 1]).spawn(5)
        if self.textures:
            table = model.geom(TABLE)
            table.matid = model.material(pattern_name(int(textures.integers(PATTERNS)))).id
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
            shift, turn = scale * cameras.uniform(-1, 1, (2, 3))
            model.cam_pos[camera] += self.camera_m * shift
            mujoco.mju_quatIntegrate(model.cam_quat[camera], turn, self.camera_rad)
        if self.gains:
            stiffness, damping = 1 + self.gains * gains.uniform(-1, 1, (2, model.nu))
            model.actuator_gainprm[:, 0] *= stiffness
            model.actuator_biasprm[:, 1] *= stiffness
            model.actuator_biasprm[:, 2] *= damping
        return model, latency.uniform(0, self.latency_s)
