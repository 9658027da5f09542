"""A simulator in which a jump of height h succeeds with chance h, and a scripted jumper."""

import numpy as np

from robot_cl import workflows
from robot_cl.core import ActionSpec, Dimension, Guidance, Spec
from support import EmulatedRobot

QUICK = ["train.batch_size=4", "policy.width=8"]


class HighJump(EmulatedRobot):
    def __init__(self, clock, bar=1.0):
        height = (Dimension("height", "m", -1.0, 1.0, 100.0),)
        super().__init__(clock, spec=Spec(height, (), ActionSpec(height, mode="relative"), 10.0))
        self._highest_bar = bar

    def reset(self, task, seed):
        self.joints = np.zeros(1)
        self._bar = self._highest_bar * np.random.default_rng(seed).random()
        self._bar += task.environment == "hopeless"

    def act(self, action):
        self.joints = action.copy()

    def succeeded(self):
        return bool(self.joints[0] > self._bar)

    def snapshot(self):
        return self.joints.copy()

    def restore(self, snapshot):
        self.joints = snapshot.copy()


class Jumper:
    def __init__(self, height):
        self._jump = np.array([height], float)

    def reset(self, robot, task, seed):
        pass

    def guide(self, observation, proposal):
        return Guidance(self._jump, self._jump)


def demonstrate(workspace, height, task="jump", environment="fair"):
    """Replaces the task's demonstrations, and returns the keys that name the simulator."""
    (workspace / "tasks").mkdir(exist_ok=True, parents=True)
    text = f"instruction: {task} now\ntime_limit_s: 0.1\nenvironment: {environment}\n"
    (workspace / f"tasks/{task}.yaml").write_text(text)
    (robot := workspace / "own.yaml").write_text("_target_: high_jump.HighJump\nbar: 1.0\n")
    (teacher := workspace / "jumper.yaml").write_text(
        f"_target_: high_jump.Jumper\nheight: {height}"
    )
    keys = {"robot": str(robot), "workspace": workspace, "workers": 1}
    workflows.episodes(task, set_retired=True, workspace=workspace)
    shown = workflows.record(task, episodes=2, teacher=str(teacher), **keys).episodes
    workflows.episodes(episode=[e.id for e in shown], set_success=True, workspace=workspace)
    return keys


def learned(workspace, height, task="jump", **more):
    """Normalisation alone makes a new policy jump as high as its demonstrations."""
    keys = demonstrate(workspace, height, task) | {"policy": "small", "parent": "none"} | more
    return workflows.learn(task, steps=0, overrides=QUICK, **keys)
