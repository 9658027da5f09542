"""What ROS 2 robots and LeRobot's have in common."""

import abc
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robot_cl.core import (
    ActionSpec,
    Camera,
    Clock,
    Dimension,
    Floats,
    InputError,
    Observation,
    Precautions,
    Spec,
    Task,
    unknown_name,
)
from robot_cl_hardware.presentation import Presentation, presentation_of
from robot_cl_hardware.readings import Readings


class HardwareRobot(abc.ABC):
    """A `Robot` and `Physical`. It works in radians and metres, and `spec` is as presented."""

    calibration: dict[str, Any] | None = None
    _clock: Clock
    _readings: Readings
    _stop_reason: str | None = None
    _stops = 0

    def _describe(
        self,
        joints: Sequence[Dimension],
        cameras: Sequence[str],
        rate_hz: float,
        precautions: Precautions,
    ) -> None:
        """Sets the spec, with the cameras' sizes taken from their first images."""
        images = {name: self._readings.image(name) for name in cameras}
        sized = [Camera(n, *image.shape[:2]) for n, image in images.items() if image is not None]
        self.native_spec = Spec(tuple(joints), tuple(sized), ActionSpec(tuple(joints)), rate_hz)
        self.native_precautions = precautions
        names = self.native_spec.joint_names
        if unknown := precautions.home.keys() - set(names):
            raise unknown_name("joint in robot.precautions.home", unknown.pop(), names)
        self.present(presentation_of(joints, {}))

    def present(self, presentation: Presentation) -> None:
        self.presentation = presentation
        self.spec = presentation.spec(self.native_spec)
        home = self.native_precautions.home
        shown = presentation.shown(
            np.array([home.get(name, np.nan) for name in self.native_spec.joint_names])
        )
        named = zip(presentation.names, shown.tolist(), strict=True)
        self.precautions = replace(
            self.native_precautions, home={name: at for name, at in named if np.isfinite(at)}
        )

    @property
    def stop_reason(self) -> str | None:
        return self._stop_reason

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason
        self._stops += 1

    def reset_stop(self) -> None:
        stops = self._stops
        self._recover()
        if self._stops != stops:
            raise InputError("It was stopped again during the reset, and stays so.")
        self._stop_reason = None

    def reset(self, task: Task, seed: int) -> None:
        self._readings.take(self._clock.now())  # Forgets the frames from before the episode.

    def observe(self) -> Observation:
        seen = self._readings.take(self._clock.now())
        return replace(seen, joints=self.presentation.shown(seen.joints))

    def act(self, action: Floats) -> None:
        if self.stop_reason is None and not self.precautions.dry_run:
            self._send(self.presentation.native(action))

    def hold(self) -> None:  # noqa: B027
        """Does nothing: a position servo stays at its last target, at most one tick away."""

    @property
    def warnings(self) -> list[str]:
        """What is wrong at the moment, short of a stop."""
        now, limit = self._clock.now(), self.precautions.timeout_s
        ages = {name: now - time for name, time in self._readings.times.items()}
        return [f"{name}: nothing for {age:.1f} s" for name, age in ages.items() if age > limit]

    @abc.abstractmethod
    def _recover(self) -> None:
        """Recovers after a stop, and raises `InputError` if the cause is still there."""

    @abc.abstractmethod
    def _send(self, positions: Floats) -> None:
        """Sends joint positions, in radians and metres, without blocking."""
