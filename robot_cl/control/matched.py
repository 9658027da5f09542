"""Lets a policy drive a robot whose joints are listed in another order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robot_cl.core import Chunk, Policy, Request, Spec
from robot_cl.core.matching import match

ROBOT_MEND = (
    "Give the same robot= settings as when its episodes were recorded. A physical robot's config "
    "can change its units, its joints' names and its cameras' names and crops."
)


class MatchedPolicy:
    """A policy as seen through a robot's spec, matched by name.

    Raises:
        InputError: If the robot lacks something that the policy needs, or a unit differs.
    """

    def __init__(self, policy: Policy, spec: Spec) -> None:
        self.spec = spec
        self._policy = policy
        self._match = match(policy.spec, spec, "the robot", ROBOT_MEND)
        self._to_robot = np.argsort(self._match.actions)
        self._same_order = (policy.spec.joint_names, policy.spec.action_names) == (
            spec.joint_names,
            spec.action_names,
        )

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        if self._same_order:
            return self._policy.infer(requests)
        chunks = self._policy.infer([self._reorder(request) for request in requests])
        return [replace(chunk, actions=chunk.actions[:, self._to_robot]) for chunk in chunks]

    def _reorder(self, request: Request) -> Request:
        pending = request.pending
        if pending is not None:
            pending = replace(pending, actions=pending.actions[:, self._match.actions])
        *past, observation = (
            replace(seen, joints=seen.joints[self._match.joints])
            for seen in (*request.past, request.observation)
        )
        return replace(request, observation=observation, pending=pending, past=past)
