"""What stays the same throughout a practice run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Controls, InputError, Task
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.plan import traits_of
from robot_cl.learn.starting import check_continues
from robot_cl.practice.settings import PracticeConfig
from robot_cl.rollout.robots import check_fits, is_simulator, robot_for
from robot_cl.workspace.versions import Version, fingerprint
from robot_cl.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class PracticeContext:
    """The arguments of `practice`, with the configs that they name."""

    workspace: Workspace
    start: Version
    tasks: dict[str, Task]
    episodes: int
    method: str
    critic: str | None
    teacher: str | None
    memory: int | None
    robot: str | None
    live: bool
    controls: Controls | None
    device: str
    seed: int
    workers: int | None
    overrides: Sequence[str]

    @cached_property
    def configs(self) -> dict[str, Config]:
        of_robot = config.within(self.overrides, "robot")
        teaching = {"teacher": self.teacher, "script": None} if self.teacher else {}
        configs = config.compose(
            config.without(self.overrides, "robot"),
            policy=config.registered("policy", self.start.policy).name,
            method=self.method,
            critic="small",
            **dict.fromkeys(("train", "gate", "judging", "practice")),
            **teaching,
        )
        configs["robot"] = robot_for(self.workspace.episodes, [*self.tasks], self.robot, of_robot)
        return configs

    @cached_property
    def settings(self) -> PracticeConfig:
        settings: PracticeConfig = self.configs["practice"]()
        return settings

    def resume_key(self) -> dict[str, object]:
        """Returns all that decides the episodes and versions. Only an equal key resumes a run."""
        nodes = {key: part.node for key, part in self.configs.items() if key != "gate"}
        nodes["train"] = TrainConfig.of(0, self.configs["train"].settings).recipe
        digest = fingerprint({"nodes": nodes, "code": code_of(*self.configs.values())})
        key = {"tasks": [*self.tasks], "online": bool(self.episodes), "start": self.start.created}
        key |= {name: getattr(self, name) for name in ("method", "seed", "critic", "memory")}
        return key | {"settings": digest}

    def check(self) -> None:
        """Refuses a run that cannot work, before the robot is opened."""
        method, start = self.configs["method"], self.start
        check_continues(start, method)
        if self.episodes and (new := [name for name in self.tasks if name not in start.tasks]):
            raise InputError(
                f"{start.name} has not learned {new[0]}, so it has nothing to practise. Record "
                f"some demonstrations, and run `robot-cl learn task={new[0]}`."
            )
        stored = {each.labels.task for each in self.workspace.episodes if each.for_training}
        if missing := [name for name in self.tasks if name not in stored]:
            raise InputError(
                f"Too few demonstrations of {missing[0]}: there are none to learn from. Run "
                f"`robot-cl record task={missing[0]}`."
            )
        if not traits_of(method).practises:
            raise InputError(
                f"method={method.name} does not learn from experience. Use self_imitation, "
                "residual or oer."
            )
        real = [task.name for task in self.tasks.values() if not task.simulated]
        if self.settings.reward == "simulator" and real:
            raise InputError("practice.reward=simulator needs tasks that a simulator can judge.")
        if self.episodes:
            robot = self.configs["robot"]
            if real and is_simulator(robot):
                raise InputError(f"No simulator can set {real[0]} up. Give your robot as robot=.")
            if (robot.settings.get("precautions") or {}).get("dry_run"):
                raise InputError("A dry run gives nothing to learn from. Use `robot-cl run`.")
            check_fits(robot, start.spec)
        self.workspace.versions.verify(start.name)
