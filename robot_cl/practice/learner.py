"""The learning side of a practice: its critic, and what its learner is told."""

from collections.abc import Callable, Sequence

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError
from robot_cl.learn.background import BackgroundLearner
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.starting import inherited
from robot_cl.parallel import core_count
from robot_cl.practice.actor import Setup
from robot_cl.practice.state import PracticeRun
from robot_cl.reward.judging import check_trusted, critic_for
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

_MOST_FAILURES = 3


class PracticeLearner:
    """Refuses, as it is made, any setting that the learner would refuse after the robot has moved.

    Args:
        learn: The `learn` verb.
        critic: The name of the critic to use throughout, if the user chose one.
    """

    def __init__(
        self,
        learn: Callable[..., object],
        setup: Setup,
        parts: dict[str, Config],
        method: str,
        start: Version,
        critic: str | None,
        memory: int | None,
        overrides: Sequence[str],
    ) -> None:
        self.setup, self.parts, self.has_own_critic = setup, parts, critic is not None
        self._learn = learn
        self._start, self._critic, self._method = start, critic, method
        self._overrides = [
            *setup.settings.recipes.get(start.policy, ()),
            *config.within(overrides, "train", "method", "policy"),
            *([] if memory is None else [f"method.keeper.budget={memory}"]),
        ]
        learning = config.compose(self._overrides, policy=start.policy, method=method, train=None)
        learning["method"]()
        inherited(learning["policy"], start, self._overrides)
        schedule = TrainConfig.of(setup.seed, learning["train"].settings)
        if schedule.minutes is not None:
            raise InputError("A round of practice is counted in steps. Give train.steps= instead.")
        self.steps = schedule.steps
        self._unfinished: tuple[int, int] = (0, 0)

    def critic(self, run: PracticeRun) -> Version:
        """Returns one that has passed its validation, trained on the labels that there are now."""
        setup, tasks = self.setup, [*self.setup.tasks]
        if name := self._critic or run.notes.critic:
            return critic_for(setup.workspace, name, tasks)
        from robot_cl.reward.train import train_critic

        workspace, cores = Workspace(setup.workspace.path), core_count(setup.workers)
        parts = self.parts
        known = [*self._start.tasks]
        trained = train_critic(workspace, tasks, known, parts, setup.seed, setup.device, cores)
        check_trusted(trained, tasks)
        return trained

    def learner(self, background: bool) -> BackgroundLearner:
        setup = self.setup
        keys: dict[str, object] = {"method": self._method, "gate": False, "device": setup.device}
        keys |= {"workspace": setup.workspace.path}
        if setup.workers is not None:
            keys["workers"] = setup.workers
        return BackgroundLearner(
            self._learn, keys, self._overrides, background, lambda version: None
        )

    def begin_round(
        self, learner: BackgroundLearner, run: PracticeRun, task: str, episodes: int, steps: int
    ) -> None:
        """A learner that has died is started again, but not for ever."""
        number = run.begin_round(episodes)
        last, tries = self._unfinished
        self._unfinished = number, tries + 1 if number == last else 1
        if self._unfinished[1] > _MOST_FAILURES:
            raise InputError(
                f"The learner has failed {_MOST_FAILURES} times, as the log says above. All "
                "episodes are stored: mend the cause, and repeat the command."
            )
        seed = (self.setup.seed + number) % 2**63
        learner.start(run.newest, task=task, name=run.round_name(number), seed=seed, steps=steps)
