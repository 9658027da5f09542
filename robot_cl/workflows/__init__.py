"""The verbs, as typed functions. Each returns a dataclass whose fields are the verb's JSON."""

from robot_cl.workflows.demo import DemoResult, demo
from robot_cl.workflows.doctor import Diagnosis, doctor
from robot_cl.workflows.episodes import EpisodeList, NewEpisodes, episodes
from robot_cl.workflows.eval import Evaluation, eval
from robot_cl.workflows.learn import Learned, learn
from robot_cl.workflows.record import record
from robot_cl.workflows.run import run
from robot_cl.workflows.tasks import TaskList, tasks
from robot_cl.workflows.versions import VersionList, promote, rollback, versions

__all__ = [
    "DemoResult",
    "Diagnosis",
    "EpisodeList",
    "Evaluation",
    "Learned",
    "NewEpisodes",
    "TaskList",
    "VersionList",
    "demo",
    "doctor",
    "episodes",
    "eval",
    "learn",
    "promote",
    "record",
    "rollback",
    "run",
    "tasks",
    "versions",
]
