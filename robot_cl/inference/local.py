"""A policy in this process, as a back end."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from robot_cl.core import JOINTS, InputError, Observation, Policy, Request, Spec
from robot_cl.core.abilities import history_of
from robot_cl.core.matching import Match, match, match_robot
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.scheduling.jobs import Job, Outcome
from robot_cl.inference.wire import Greeting

_log = logging.getLogger(__name__)


def blank_request(spec: Spec) -> Request:
    """Returns a request with zero joints and black images."""
    images = {c.name: np.zeros((c.height, c.width, 3), np.uint8) for c in spec.cameras}
    seen = Observation(
        0.0, np.zeros(len(spec.joints)), images, dict.fromkeys((JOINTS, *images), 0.0)
    )
    return Request(seen, "warm up", "warm up", "warm up", 0.0)


def warmed_up(policy: Policy) -> Greeting:
    """Warms a policy up, and describes it. Only the second, faster inference is timed."""
    request = blank_request(policy.spec)
    policy.infer([request])
    began = time.monotonic()
    [chunk] = policy.infer([request])
    took_s = time.monotonic() - began
    return Greeting(
        chunk.version, policy.spec, chunk.end - chunk.start, took_s, *history_of(policy)
    )


class LocalLink:
    """Runs one batch at a time, on a thread of its own."""

    greeting: Greeting

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "policy")
        # In the loop's thread pool, every thread that ran torch would keep its own workers.
        self._loader = ThreadPoolExecutor(1, "loader")
        self._failure = ""

    async def load(self, make: Callable[[], Policy]) -> None:
        self._policy = await self._loop.run_in_executor(self._loader, make)
        self.greeting = await self._loop.run_in_executor(self._thread, warmed_up, self._policy)

    def fit(self, spec: Spec) -> None:
        """Sets the spec that requests and chunks follow."""
        self._spec, self._match = spec, match_robot(self._policy.spec, spec)

    async def swap(self, make: Callable[[], Policy], is_wanted: Callable[[], bool]) -> bool:
        """Loads a policy while the old one serves, and switches if it `is_wanted` by then."""
        policy = await self._loop.run_in_executor(self._loader, make)
        fit = match(policy.spec, self._spec, "what is served", "Restart the server to change that.")
        greeting = await self._loop.run_in_executor(self._loader, warmed_up, policy)
        if wanted := await asyncio.to_thread(is_wanted):
            self.greeting, self._policy, self._match = greeting, policy, fit
        return wanted

    def run(
        self, work: Sequence[tuple[Job, Request]], done: Callable[[Sequence[Answer]], None]
    ) -> None:
        requests = [request for _, request in work]
        running = self._loop.run_in_executor(
            self._thread, self._answer, self._policy, self._match, requests
        )
        running.add_done_callback(
            lambda future: None if future.cancelled() else done(future.result())
        )

    def probe(self, heard: Callable[[], None]) -> None:
        self._loop.call_soon(heard)

    async def close(self) -> None:
        self._loader.shutdown(wait=False)
        await asyncio.to_thread(self._thread.shutdown)

    def _answer(self, policy: Policy, fit: Match, requests: Sequence[Request]) -> list[Answer]:
        try:
            chunks = policy.infer([fit.to_policy(request) for request in requests])
            pairs = zip(chunks, requests, strict=True)
            return [Answer(Outcome.ANSWERED, fit.from_policy(chunk)) for chunk, _ in pairs]
        except Exception as error:
            if len(requests) > 1:  # One bad image, or one of another size, must not fail the rest.
                return [self._answer(policy, fit, [request])[0] for request in requests]
            if isinstance(error, InputError):
                return [Answer(Outcome.DECLINED, reason=str(error))]
            if repr(error) != self._failure:
                self._failure = repr(error)
                _log.error("The policy failed: %s", self._failure)
            return [Answer(Outcome.DECLINED, reason=f"the policy raised {type(error).__name__}")]
