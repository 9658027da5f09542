"""The verbs, as typed functions. Each returns a dataclass whose fields are the verb's JSON."""

import sys

from robot_cl.workflows.serve import Served, serve

if sys.version_info >= (3, 12):  # The light install has only `serve`.
    from robot_cl.bench.result import Benched
    from robot_cl.learn.export import Exported
    from robot_cl.practice.result import Practised
    from robot_cl.store.formats.source_reader import MappingNeededError
    from robot_cl.sync.transfer import Transferred
    from robot_cl.workflows.bench import bench
    from robot_cl.workflows.check import check
    from robot_cl.workflows.critic import Judged, critic
    from robot_cl.workflows.demo import DemoResult, demo
    from robot_cl.workflows.doctor import Diagnosis, doctor
    from robot_cl.workflows.emulate import Emulated, emulate
    from robot_cl.workflows.episodes import EpisodeList, NewEpisodes, RetiredEpisodes, episodes
    from robot_cl.workflows.eval import Evaluation, eval
    from robot_cl.workflows.export import export
    from robot_cl.workflows.fit import Fitted, fit
    from robot_cl.workflows.import_ import Imported, import_
    from robot_cl.workflows.learn import Learned, learn
    from robot_cl.workflows.practice import practice
    from robot_cl.workflows.record import record
    from robot_cl.workflows.remote import pull, push
    from robot_cl.workflows.replay import Replayed, replay
    from robot_cl.workflows.run import Sequenced, run
    from robot_cl.workflows.setup import SetUp, setup
    from robot_cl.workflows.tasks import TaskList, tasks
    from robot_cl.workflows.teach import Taught, teach
    from robot_cl.workflows.versions import VersionList, promote, rollback, versions
    from robot_cl.workspace.check import CheckResult

__all__ = [
    "Benched",
    "CheckResult",
    "DemoResult",
    "Diagnosis",
    "Emulated",
    "EpisodeList",
    "Evaluation",
    "Exported",
    "Fitted",
    "Imported",
    "Judged",
    "Learned",
    "MappingNeededError",
    "NewEpisodes",
    "Practised",
    "Replayed",
    "RetiredEpisodes",
    "Sequenced",
    "Served",
    "SetUp",
    "TaskList",
    "Taught",
    "Transferred",
    "VersionList",
    "bench",
    "check",
    "critic",
    "demo",
    "doctor",
    "emulate",
    "episodes",
    "eval",
    "export",
    "fit",
    "import_",
    "learn",
    "practice",
    "promote",
    "pull",
    "push",
    "record",
    "replay",
    "rollback",
    "run",
    "serve",
    "setup",
    "tasks",
    "teach",
    "versions",
]
