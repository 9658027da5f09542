"""The studio's settings, which only the command line may set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot_cl import config, workflows
from robot_cl.core import InputError
from robot_cl.studio.messages import Learn, Replay, StartSession, Teach
from robot_cl.teaching.teachers import is_person

_LEARNING = ("method", "train", "gate")
_SIMULATOR = "sim"


@dataclass(frozen=True)
class StudioConfig:
    workspace: Path
    robot: str | None
    """With None, each verb uses its default robot, which is always a simulator."""
    teacher: str
    overrides: Sequence[str] = ()
    steered: bool = True
    """Whether the page moves the robot. Beside a leader arm it gives only the buttons."""

    @classmethod
    def validated(
        cls, workspace: Path, robot: str | None, teacher: str, overrides: Sequence[str]
    ) -> "StudioConfig":
        """Returns the settings, and refuses bad ones now rather than at the first click."""
        workflows.versions(workspace=workspace)
        chosen = {"robot": robot or _SIMULATOR, "teacher": teacher, "method": "replay"}
        part = config.compose(overrides, **chosen, train=None, gate=None, asking=None)["teacher"]
        if not is_person(part):
            raise InputError(f"teacher={teacher} is no person's device. Use browser or a leader.")
        return cls(workspace, robot, teacher, overrides, "controls" in part.node)

    def keys_for(self, message: StartSession | Learn, restored: bool = False) -> dict[str, Any]:
        """Returns a verb's keys. A `restored` episode returns to the simulator that recorded it."""
        keys = message.model_dump(exclude={"type"}, exclude_none=True)
        if not isinstance(message, Learn):
            keys["teacher"] = self.teacher
        sections = {"teacher"} & keys.keys()
        if not restored:
            sections.add("robot")
            if self.robot is not None or isinstance(message, Replay):  # `replay` has no default.
                keys["robot"] = self.robot or _SIMULATOR
        if isinstance(message, Teach):
            sections.add("asking")
        if isinstance(message, Learn) or "learn_every" in keys:
            sections.update(_LEARNING)
        overrides = config.within(self.overrides, *sections)
        return keys | {"workspace": str(self.workspace), "overrides": overrides}
