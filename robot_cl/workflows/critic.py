"""The `critic` verb."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl import config
from robot_cl.core import InputError
from robot_cl.core.settings import Seed, checked
from robot_cl.core.text import table
from robot_cl.parallel import core_count
from robot_cl.reward import judging
from robot_cl.reward.judging import Doubt, Validation
from robot_cl.workspace.episode_rows import EpisodeRow, episode_rows
from robot_cl.workspace.versions import CRITIC
from robot_cl.workspace.workspace import DEFAULT, Workspace

_SHOWN, _WORTH_SHOWING = 10, 0.3


@dataclass(frozen=True)
class Judged:
    version: str
    tasks: dict[str, Validation]
    labelled: list[EpisodeRow]
    """The episodes that have no label but a model's."""
    doubtful: list[Doubt]
    """Every demonstration, the most doubtful first."""

    def __str__(self) -> str:
        rows = [
            (task, v.successes, v.failures, f"{v.done_f1:.2f}", f"{v.value_order:.2f}", v.fault)
            for task, v in self.tasks.items()
        ]
        header = (f"{self.version} on", "successes", "failures", "done F1", "value order", "fault")
        parts = [table(header, rows)]
        if self.labelled:
            failed = sum(not (row.model_label or {}).get("success") for row in self.labelled)
            parts.append(
                f"Model-labelled: {len(self.labelled) - failed} succeeded and {failed} failed. "
                "Failures are not imitated.\nYour own label wins: robot-cl episodes episode=ID "
                "set_success=true"
            )
        if doubts := [d for d in self.doubtful[:_SHOWN] if d.doubt >= _WORTH_SHOWING]:
            shown = [(d.episode, d.task, f"{d.doubt:.2f}", d.reason) for d in doubts]
            parts.append(table(("doubtful demonstration", "task", "doubt", "reason"), shown))
        return "\n\n".join(parts)


@checked()
def critic(
    task: str | Sequence[str] | None = None,
    *,
    model: str = "small",
    version: str | None = None,
    label: bool = True,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: Seed = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Judged:
    """Trains a reward model, and uses it to label the stored episodes and rank the demonstrations.

    The reward model estimates the progress of a task, and whether the task is done. If the command
    is interrupted, repeat it to resume.

    Args:
        task: A task's name, or a list as [a,b,...]. The default is every task that has enough
            demonstrations.
        model: The reward model's config: small, dinov2 (which has a frozen pretrained encoder) or
            the name of your own.
        version: The name of a stored reward model, such as c1. That model judges the episodes, and
            nothing is trained.
        label: With false, no episodes are labelled or ranked.
        device: The device for the reward model. auto chooses the first available of cuda, mps and
            cpu.
        overrides: Hydra overrides, such as judging.steps=2000 or critic.image_size=96.
    """
    opened, cores = Workspace(workspace), core_count(workers)
    tasks = [opened.task(name).name for name in ([task] if isinstance(task, str) else task or ())]
    parts = config.compose(overrides, critic=config.registered(CRITIC, model).name, judging=None)
    if version is None:
        from robot_cl.reward.train import train_critic

        stored = sorted({episode.labels.task for episode in opened.episodes})
        parts |= config.compose(train=None)
        chosen = train_critic(opened, tasks, stored, parts, seed, device, cores)
    elif overrides:
        raise InputError(
            f"{version} keeps the settings that it was trained with. Drop {overrides[0]}."
        )
    else:
        chosen = opened.versions.get(version, CRITIC)
    tasks = tasks or list(judging.trusted(chosen))
    judging.check_trusted(chosen, tasks or chosen.tasks)
    episodes = judging.judge_tasks(opened, chosen, tasks, device) if label else []
    labelled = episode_rows(episode for episode in episodes if episode.labels.success is None)
    doubtful = judging.rank_demonstrations(episodes)
    return Judged(chosen.name, judging.validations(chosen), labelled, doubtful)
