"""A quick, exact teacher that labels every state with the right action."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from robot_cl.core import Guidance, Observation, Proposal, Robot, Task
from robot_cl.core.settings import Fraction, between, checked
from robot_cl_sim.teacher.planner import GripperConfig, SkillPlanner


@checked("teacher")
@dataclass(kw_only=True, eq=False)
class ScriptedTeacher(GripperConfig):
    """Works through a simulated task's goal in order. Its advice depends on the state alone.

    It executes a disturbed action and offers the clean one to imitate, so that its demonstrations
    show how to recover.

    Args:
        noise_rad: Each episode draws its joint noise's standard deviation from 0 up to this.
        fumble_share: The share of episodes with one fumble: for a moment the hand drifts away with
            its jaws the wrong way, as after a missed grasp or a drop.
    """

    noise_rad: Annotated[float, between(0, 1)] = 0.03
    fumble_share: Fraction = 0.5

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self._planner = SkillPlanner(robot, task, self)
        self._rng = np.random.default_rng([seed, 2])
        self._sigma = self._rng.uniform(0, self.noise_rad)
        fumbles = self._rng.random() < self.fumble_share
        start = self._rng.uniform(0.3, 1.3) if fumbles else np.inf
        self._fumble_s = start, start + self._rng.uniform(0.2, 0.5)
        self._drift = np.array([*self._rng.uniform(-0.02, 0.02, 2), 0.012])
        self._fumble_closed: bool | None = None
        self._start_time = np.inf

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        planner = self._planner
        move = planner.next_move(observation)
        world, hand = planner.world, planner.hand
        target = planner.targets(move.position, move.yaw, not move.closed)

        self._start_time = min(self._start_time, observation.time)
        start, end = self._fumble_s
        if start <= observation.time - self._start_time < end:
            if self._fumble_closed is None:
                self._fumble_closed = not any(map(world.grasped, world.objects))
            drifted = hand.position + self._drift
            return Guidance(planner.targets(drifted, hand.yaw, not self._fumble_closed), target)
        action = target.copy()
        sigma = self._sigma * (0.25 if move.delicate else 1.0)
        action[hand.joints] += self._rng.normal(0, sigma, len(hand.joints))
        return Guidance(action, target)
