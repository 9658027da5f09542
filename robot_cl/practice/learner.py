"""The learning side of a practice run: it trains the reward model, and starts each training."""

from collections import Counter
from collections.abc import Callable

from robot_cl import config
from robot_cl.core import InputError
from robot_cl.learn.background import BackgroundLearner
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.starting import inherited
from robot_cl.parallel import core_count
from robot_cl.practice.context import PracticeContext
from robot_cl.practice.state import PracticeRun
from robot_cl.reward.judging import check_trusted, critic_for
from robot_cl.workspace import Version, Workspace

_MAX_FAILURES = 3


class PracticeLearner:
    """Trains with the verb `learn`. It checks the settings at once, before the robot has moved."""

    def __init__(self, learn: Callable[..., object], context: PracticeContext) -> None:
        self._learn, self.context = learn, context
        policy, method = context.start.policy, context.method
        self._overrides = [
            *context.settings.recipes.get(policy, ()),
            *config.within(context.overrides, "train", "method", "policy"),
        ]
        if context.memory is not None:
            self._overrides.append(f"method.keeper.budget={context.memory}")
        configs = config.compose(self._overrides, policy=policy, method=method, train=None)
        configs["method"]()
        inherited(configs["policy"], context.start, self._overrides)
        train = TrainConfig.of(context.seed, configs["train"].settings)
        if train.minutes is not None:
            raise InputError("A round of practice is counted in steps. Give train.steps= instead.")
        self._steps = train.steps
        self._tries = Counter[int]()

    def reward_model(self, run: PracticeRun) -> Version:
        """Returns the run's reward model, or trains and validates one on the present labels."""
        context, tasks = self.context, [*self.context.tasks]
        if name := context.critic or run.record.critic:
            return critic_for(context.workspace, name, tasks)
        from robot_cl.reward.train import train_critic

        workspace, cores = Workspace(context.workspace.path), core_count(context.workers)
        known, configs = [*context.start.tasks], context.configs
        model = train_critic(workspace, tasks, known, configs, context.seed, context.device, cores)
        check_trusted(model, tasks)
        return model

    def trainer(self, background: bool) -> BackgroundLearner:
        context = self.context
        keys: dict[str, object] = {"method": context.method, "gate": False}
        keys |= {"device": context.device, "workspace": context.workspace.path}
        if context.workers is not None:
            keys["workers"] = context.workers
        return BackgroundLearner(self._learn, keys, self._overrides, background, lambda _: None)

    def begin_round(
        self, trainer: BackgroundLearner, run: PracticeRun, task: str, episodes: int
    ) -> None:
        """Starts the next training, or starts a failed one again, a limited number of times."""
        context, number = self.context, run.begin_round(episodes)
        self._tries[number] += 1
        if self._tries[number] > _MAX_FAILURES:
            raise InputError(
                f"The learner has failed {_MAX_FAILURES} times, as the log says above. All "
                "episodes are stored. Fix the cause, and repeat the command."
            )
        steps = round(context.settings.steps * self._steps) if context.episodes else self._steps
        seed = (context.seed + number) % 2**63
        trainer.start(run.newest, task=task, name=run.round_name(number), seed=seed, steps=steps)
