"""Runs a policy in this process: matched to the robot, and in simulated or in real time."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from robot_cl.control.buffer import EPSILON_S
from robot_cl.core import Chunk, Clock, Policy, Request, Spec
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


class SimulatedSource:
    """Answers all open requests in one batch, each `latency_s` of clock time after it was made.

    The work happens inside `poll`, which costs nothing on a simulated clock. Use `ThreadedSource`
    with a real one.
    """

    def __init__(self, policy: Policy, clock: Clock, latency_s: float = 0.0) -> None:
        self._policy = policy
        self._clock = clock
        self._latency_s = latency_s
        self._waiting: dict[str, tuple[float, Request]] = {}
        self._answers: dict[str, list[tuple[float, Chunk]]] = {}

    def submit(self, request: Request) -> None:
        self._waiting[request.robot_id] = (self._clock.now() + self._latency_s, request)

    def poll(self, robot_id: str) -> Chunk | None:
        if self._waiting:
            waiting, self._waiting = list(self._waiting.values()), {}
            chunks = self._policy.infer([_drawn(request) for _, request in waiting])
            for (due, request), chunk in zip(waiting, chunks, strict=True):
                self._answers.setdefault(request.robot_id, []).append((due, chunk))
        answers, newest = self._answers.get(robot_id), None
        while answers and answers[0][0] <= self._clock.now() + EPSILON_S:
            _, newest = answers.pop(0)
        return newest

    def cancel(self, robot_id: str) -> None:
        self._waiting.pop(robot_id, None)
        self._answers.pop(robot_id, None)


def _drawn(request: Request) -> Request:
    """Draws deferred images on this thread, as a policy may hand them to threads of its own."""
    seen = replace(request.observation, images=dict(request.observation.images))
    return replace(request, observation=seen)


class ThreadedSource:
    """Runs the policy on a thread of its own. If the policy raises, so does the next `poll`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._changed = threading.Condition()
        self._waiting: dict[str, Request] = {}
        self._running: set[str] = set()
        self._answers: dict[str, Chunk] = {}
        self._error: Exception | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="policy", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> None:
        with self._changed:
            self._waiting[request.robot_id] = request
            self._changed.notify()

    def poll(self, robot_id: str) -> Chunk | None:
        with self._changed:
            if self._error is not None:
                raise self._error
            return self._answers.pop(robot_id, None)

    def cancel(self, robot_id: str) -> None:
        with self._changed:
            self._waiting.pop(robot_id, None)
            self._running.discard(robot_id)
            self._answers.pop(robot_id, None)

    def close(self) -> None:
        """Ends the thread, after any inference that is under way."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _serve(self) -> None:
        while requests := self._next_batch():
            try:
                answers = list(zip(requests, self._policy.infer(requests), strict=True))
            except Exception as error:
                self._error = error
                return
            with self._changed:
                for request, chunk in answers:
                    if request.robot_id in self._running:
                        self._answers[request.robot_id] = chunk

    def _next_batch(self) -> list[Request]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            waiting, self._waiting = self._waiting, {}
            self._running = set(waiting)
            return [] if self._closed else list(waiting.values())
