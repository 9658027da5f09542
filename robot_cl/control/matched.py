"""Lets a policy drive a robot whose joints are listed in another order."""

from collections.abc import Sequence

from robot_cl.core import Chunk, Policy, Request, Spec
from robot_cl.core.matching import match_robot


class MatchedPolicy:
    """A policy as seen through a robot's spec, matched by name.

    Raises:
        InputError: If the robot lacks something that the policy needs, or a unit differs.
    """

    def __init__(self, policy: Policy, spec: Spec) -> None:
        self.spec = spec
        self._policy = policy
        self._match = match_robot(policy.spec, spec)
        same_joints = policy.spec.joint_names == spec.joint_names
        self._same_order = same_joints and policy.spec.action_names == spec.action_names

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        if self._same_order:
            return self._policy.infer(requests)
        chunks = self._policy.infer([self._match.to_policy(request) for request in requests])
        return [self._match.from_policy(chunk) for chunk in chunks]
