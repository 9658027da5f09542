"""The simulated robot."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import mujoco
import numpy as np

from robot_cl.core import (
    JOINTS,
    ActionSpec,
    Camera,
    Clock,
    Floats,
    Image,
    InputError,
    Observation,
    Spec,
    Task,
    unknown_name,
)
from robot_cl.core.settings import between, checked
from robot_cl_sim import gl
from robot_cl_sim.arm import load_arm
from robot_cl_sim.randomize import Randomization
from robot_cl_sim.renderer import Renderer, Shadows, shared_renderer
from robot_cl_sim.scene import FRONT, OVERVIEW, TIMESTEP_S, build_model
from robot_cl_sim.servos import servo_factors, with_servos
from robot_cl_sim.simulation import Simulation, seed_of
from robot_cl_sim.task import SimTask
from robot_cl_sim.view import shared_view
from robot_cl_sim.world import World


class _Frame(NamedTuple):
    number: float | None
    time: float
    images: Mapping[str, Image]


@checked("robot")
class SimRobot:
    """An MJCF arm at a table: a `Robot`, `Restorable` and `Judge`.

    Physics catches up with `clock` whenever the robot is used, so the world moves on while a
    policy thinks, in simulated and in real time alike.

    Args:
        arm: "so101", or the path of an MJCF file with position actuators.
        cameras: The cameras to render, which may include `overview`. By default, `front` and all
            of the arm's own.
        max_speed: The limit on commands to revolute joints in rad/s, in place of the arm's own.
        latency_s: The delay between a command and the servos.
        shadows: Draws shadows, which takes many times as long. "fast" gives coarser shadows and
            no anti-aliasing.
        randomize: The fields of a `Randomization`.
        servos: By joint, factors on its servo's `stiffness` and `damping`, as `fit` finds them.
        camera_hz: The cameras' frame rate. By default, each observation has new images.
    """

    def __init__(
        self,
        clock: Clock,
        *,
        arm: str = "so101",
        cameras: Sequence[str] | None = None,
        height: Annotated[int, between(8, 2048)] = 64,
        width: Annotated[int, between(8, 2048)] = 64,
        rate_hz: Annotated[float, between(1, 1 / TIMESTEP_S)] = 10.0,
        max_speed: Annotated[float, between(0.001, 100)] | None = None,
        latency_s: Annotated[float, between(0, 1)] = 0.0,
        shadows: Shadows = False,
        randomize: Mapping[str, Any] | None = None,
        servos: Mapping[str, Mapping[str, float]] | None = None,
        camera_hz: Annotated[float, between(1, 1000)] | None = None,
    ) -> None:
        if shadows not in (False, True, "fast"):
            raise InputError(f"robot.shadows must be true, false or fast, not {shadows!r}.")
        self.arm = load_arm(str(arm), max_speed)
        default_cameras = list(dict.fromkeys([FRONT, *filter(None, self.arm.cameras)]))
        names = default_cameras if cameras is None else cameras
        if not isinstance(names, list | tuple):
            raise InputError(f"robot.cameras is a list: write robot.cameras=[{cameras}].")
        for name in names:
            if name not in (*default_cameras, OVERVIEW):
                raise unknown_name("camera", str(name), {*default_cameras, OVERVIEW})
        self.spec = Spec(
            joints=self.arm.dimensions,
            cameras=tuple(Camera(name, height, width) for name in names),
            action=ActionSpec(self.arm.dimensions),
            rate_hz=float(rate_hz),
        )
        if self.spec.cameras:
            gl.context()  # Fails now, and not in the middle of a rollout.
        self._clock = clock
        self._latency_s = latency_s
        self._shadows = shadows
        self._randomization = Randomization.from_settings(randomize or {})
        self._current: Simulation | None = None
        self._origin = 0.0
        self._servos = servo_factors(servos or {}, self.spec.joint_names)
        self._camera_hz = camera_hz
        self._frame: _Frame | None = None
        self._render: Callable[..., Mapping[str, Image]] = Renderer.render

    @property
    def graphics(self) -> str:
        """The name of the OpenGL back end and renderer that draw the cameras."""
        return gl.describe()

    @property
    def simulator(self) -> str:
        """The simulator's name and version. Other versions may differ in the last bits."""
        return f"mujoco {mujoco.__version__}"

    @property
    def world(self) -> World:
        """The true state, for scripted teachers. A learned policy never sees it."""
        return self._catch_up().world

    def reset(self, task: Task, seed: int) -> None:
        if not isinstance(task, SimTask):
            task = SimTask(task.name, task.instruction, task.time_limit_s)
        if task.environment is not None:
            raise InputError(
                f"{task.name} runs in the environment {task.environment}. Set robot= to a config "
                "for it, such as metaworld."
            )
        model = self._shared_model = build_model(
            self.arm, task.objects, task.room, self._randomization.patterns, task.clutter
        )
        if self.spec.cameras:
            self._renderer = shared_renderer(model, self.spec.cameras, self._shadows)
        model = with_servos(model, self._servos)
        self._current = Simulation(
            model, self.arm, task, seed, self._randomization, self._latency_s
        )
        self._origin, self._frame = self._clock.now(), None

    def observe(self) -> Observation:
        now = self._clock.now()
        simulation = self._catch_up()
        world = simulation.world
        number = self._camera_hz and math.floor(simulation.elapsed_s * self._camera_hz + 1e-6)
        if self._frame is None or number is None or number != self._frame.number:
            scene = world.model, world.data, simulation.lighting()
            images = self._render(self._renderer, *scene) if self.spec.cameras else {}
            self._frame = _Frame(number, now, images)
        times = {JOINTS: now} | dict.fromkeys(self._frame.images, self._frame.time)
        return Observation(now, simulation.joints(), self._frame.images, times)

    def defer_images(self) -> None:
        """Draws each image from now on only when it is read, on the thread that reads it."""
        self._render = Renderer.render_when_read

    def view(self, plan: Floats | None = None) -> Image:
        """Returns a larger picture for a person, with the hand's path under these actions.

        Raises:
            InputError: If there is no OpenGL, which a robot without cameras does not need.
        """
        world = self.world
        rows = None if plan is None else np.asarray(plan, np.float64)
        return shared_view(self._shared_model, self.arm).render(world, rows)

    def act(self, action: Floats) -> None:
        self._catch_up().command(action)

    def hold(self) -> None:
        """Does nothing, because the servos keep their last target."""

    def succeeded(self) -> bool:
        return self._catch_up().succeeded()

    def object_poses(self) -> dict[str, list[float]]:
        """Returns x, y, z and the quaternion w, x, y, z of each object, in the base's frame."""
        world = self.world
        return {name: world.pose(name).tolist() for name in world.objects}

    def disturbed_objects(self) -> list[str]:
        """Returns the objects that are moving, or that the arm touches."""
        world = self.world
        movable = [name for name, thing in world.objects.items() if thing.movable]
        return [name for name in movable if world.touched(name) or not world.still(name)]

    def arrange(self, objects: Mapping[str, Sequence[float]], joints: Mapping[str, float]) -> None:
        """Sets object poses and joint positions, at rest. Unknown names are ignored."""
        self._catch_up().arrange(objects, joints)
        self._frame = None

    def snapshot(self) -> Floats:
        return self._catch_up().snapshot()

    def restore(self, snapshot: Floats) -> None:
        simulation = self._simulation()
        simulation.check_snapshot(snapshot)
        if seed_of(snapshot) != simulation.seed:
            self.reset(simulation.world.task, seed_of(snapshot))
            simulation = self._simulation()
        simulation.restore(snapshot)
        self._origin, self._frame = self._clock.now() - simulation.elapsed_s, None

    def _simulation(self) -> Simulation:
        if self._current is None:
            raise InputError("The simulated robot has no task yet. Call reset(task, seed) first.")
        return self._current

    def _catch_up(self) -> Simulation:
        simulation = self._simulation()
        simulation.advance_to(self._clock.now() - self._origin)
        return simulation
