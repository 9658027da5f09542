"""The JSON objects that are stored with a version. Earlier releases wrote fewer keys."""

from typing import Any, TypedDict


class VersionConfig(TypedDict, total=False):
    """How a version was trained, and what later commands need to know of that."""

    seed: int
    """The seed of the training run."""
    method: dict[str, Any]
    """The settings of the method. Every version has this key."""
    train: dict[str, Any]
    """The `train` settings that affect the weights."""
    memory_seed: int
    """The seed that chooses the frames of the replay buffer. Children inherit it."""
    instructions: dict[str, list[str]]
    """Every instruction that the lineage has learned, by task."""
    understands: bool
    """Whether the policy has a language model, and so may follow new instructions."""
    frames: dict[str, int]
    """The number of training frames, by task."""
    memory_frames: int
    """The number of frames of earlier tasks in the replay buffer."""
    distilled: dict[str, str]
    """For each pool of samples whose targets came from another version, that version's name."""
    paused_share: float
    """The fraction of steps that were left out as pauses."""
    demonstration_s: dict[str, float]
    """The usual length of a demonstration in seconds, by task."""
    practised: list[str]
    """The tasks that the lineage has practised."""
    curves: str
    """The name of the folder with its training curves."""
    experts: int
    """The number of sets of weights that the policy chooses between, or 0."""
    residual: dict[str, Any]
    """For a residual policy, the instructions that it corrects and the state of its training."""
    judging: dict[str, Any]
    """For a reward model, the `judging` settings."""
    done: dict[str, float]
    """For a reward model, the thresholds at which it calls a task done."""
    validation: dict[str, dict[str, Any]]
    """For a reward model, its results on validation episodes, by task."""


class GateRecord(TypedDict, total=False):
    """What the gate found out about a version."""

    verdict: str
    """The latest verdict, such as "pass" or "refuse"."""
    compared_with: str | None
    """The version that was current, or None for a first version."""
    tasks: list[dict[str, Any]]
    """The gate's `Finding` on each task."""
    robot: str
    """The name of the robot's config."""
    robot_settings: dict[str, Any]
    """The settings of that robot."""
    agreement: dict[str, Any] | None
    """How well the digital twin agreed with the robot, if the gate ran in one."""
    cases: list[dict[str, Any]]
    """The results from the states in which a teacher had to intervene."""
    setups: dict[str, dict[str, Any]]
    """By task that was rolled out: its `robot_settings`, and when each version was `created`."""
    trials: "GateRecord"
    """The results of trials on the robot."""
    simulated: bool
    """In `trials`, whether that robot was simulated."""
    lowered: list[str]
    """The tasks on which a person accepted a loss, by promoting the version after a refusal."""
