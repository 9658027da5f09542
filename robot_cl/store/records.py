"""The JSON objects inside an episode's `Labels` and `Origin`."""

from typing import NotRequired, TypedDict


class Progress(TypedDict):
    """How far a reward model saw a task get in an episode."""

    progress: list[float]
    """The progress at evenly spaced steps, from the first step to the last."""
    done_at: NotRequired[int]
    """The step from which the task looked done, if it did."""


class OtherTask(Progress):
    task: str
    """The task that the episode did, although the policy was given another."""


class Judgement(Progress):
    """A reward model's verdict on an episode."""

    critic: str
    """The name of the reward model's version."""
    created: NotRequired[str]
    """When that version was created, which identifies it under any name."""
    instruction: NotRequired[str]
    """The instruction that the episode was judged by."""
    success: bool
    """Whether the task looked done."""
    instead: NotRequired[OtherTask]
    """Another task that looked done, if the episode failed at its own."""


class ImportedFrom(TypedDict):
    """Where an imported episode came from, and the digests that recognise it again."""

    format: str
    """The source's format, such as "lerobot v3.0"."""
    source: str
    """The source's path, or its id on the Hub."""
    name: str
    """The name of the recording in the source."""
    recording: str
    """That name, with the number of the part if the recording was cut."""
    span_s: str
    """The times of the first and the last step, in seconds from the recording's first step."""
    readings: str
    """The number of readings in all streams of the recording."""
    content: str
    """A digest of the whole recording."""
    numbers: NotRequired[str]
    """A digest of its streams of numbers."""
    images: NotRequired[str]
    """A digest of its images."""
    start: NotRequired[str]
    """A digest of the wall-clock time at which a bag began."""
    asked: NotRequired[str]
    """What the user gave the import: "units" or "mapping"."""
    task: NotRequired[str]
    """The task, if the user stated it."""
    instruction: NotRequired[str]
    """The instruction, if the user stated it."""
    robot_type: NotRequired[str]
    """The robot, as a LeRobot data set names it."""


class Start(TypedDict):
    """The scene when an episode began on a physical robot."""

    joints: dict[str, float]
    """The position of each joint, in radians or metres."""
    objects: dict[str, list[float]]
    """The pose of each object, as the robot's `object_poses` gave it."""


class Trial(TypedDict):
    """An episode's place in a comparison of versions on the robot."""

    versions: list[str]
    """The names of the versions that were compared."""
    created: NotRequired[list[str]]
    """When each of them was created, which identifies it under any name."""
    pair: int
    """The number of the start state. Each version has one episode from it."""


class BranchPoint(TypedDict):
    episode: str
    """The id of the episode that the branch began from."""
    step: int
    """The step of that episode whose state was restored."""


class SequenceStep(TypedDict):
    """An episode's place in a `run` of several tasks."""

    id: str
    """The same for all episodes of one sequence."""
    step: int
    """The position of the task in the sequence, from 0."""
    retry: int
    """The number of earlier attempts at that task."""
