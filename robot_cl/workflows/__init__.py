"""The verbs, as typed functions. Each returns a dataclass whose fields are the verb's JSON."""

from robot_cl.workflows.demo import demo
from robot_cl.workflows.doctor import doctor
from robot_cl.workflows.episodes import episodes
from robot_cl.workflows.eval import eval
from robot_cl.workflows.learn import learn
from robot_cl.workflows.record import record
from robot_cl.workflows.run import run
from robot_cl.workflows.tasks import tasks
from robot_cl.workflows.versions import promote, rollback, versions

__all__ = [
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
