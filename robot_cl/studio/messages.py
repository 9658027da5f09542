"""The requests and WebSocket messages that the page may send."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from robot_cl.core import Button, InputError, check_name
from robot_cl.store import Labels


def _plain_name(name: str) -> str:
    """Refuses a file's path, which the verbs would accept but the page must not send."""
    if name.lower().endswith((".yaml", ".yml")):
        raise InputError(f"The page takes names, not files. Put {name[:200]} in the tasks folder.")
    return check_name("task, episode or version", name)


Name = Annotated[str, AfterValidator(_plain_name)]
Axis = Annotated[float, Field(ge=-1, le=1)]


class ConflictError(InputError):
    """A request would undo a change that its sender has not seen."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Relabel(_Strict):
    success: bool | None = None
    clear_success: bool = False
    retired: bool | None = None
    task: Name | None = None
    instruction: str | None = None
    expected: dict[Literal["task", "instruction"], str] = {}
    """What the labels were when the edit began."""

    def check_unchanged(self, labels: Labels) -> None:
        changes = [
            f'its {label} became "{now}"'
            for label, seen in self.expected.items()
            if (now := getattr(labels, label)) not in (seen, getattr(self, label))
        ]
        if changes:
            raise ConflictError(
                f"Nothing was saved, as meanwhile {' and '.join(changes)}. Save again to replace "
                "that."
            )


class SwitchVersion(_Strict):
    version: Name | None = None
    expected: Name | None = None
    """The version that the page shows as current."""


class Learn(_Strict):
    task: Name
    steps: int | None = Field(None, ge=1)
    gate: bool = True


class Record(_Strict):
    type: Literal["record"]
    task: Name
    episodes: int = 1
    instruction: str | None = None


class Teach(_Strict):
    type: Literal["teach"]
    task: Name
    episodes: int = 1
    version: Name | None = None
    ask: Literal["sensitivity", "specificity", "success", "never"] | None = None
    target: float | None = None
    level: Literal["replay", "return", "guide"] | None = None
    learn_every: int | None = None


class Replay(_Strict):
    type: Literal["replay"]
    episode: Name
    step: int = Field(ge=0)


class Move(_Strict):
    """The motion that the person commands. It is also the heartbeat."""

    type: Literal["move"]
    motion: tuple[Axis, Axis, Axis, Axis, Axis, Axis] | None
    """None while the person is not looking."""


class ButtonPress(_Strict):
    type: Literal["press"]
    button: Button
    task: Name | None = None


class Notice(_Strict):
    type: Literal["claim", "release", "painted"]


StartSession = Record | Teach | Replay
Message = Annotated[StartSession | Move | ButtonPress | Notice, Field(discriminator="type")]


def describe_error(errors: Sequence[Any]) -> str:
    """Puts the first of pydantic's errors into words."""
    place = errors[0]["loc"][-1] if errors[0]["loc"] else "The message"
    return f"{place}: {errors[0]['msg']}."[:300]
