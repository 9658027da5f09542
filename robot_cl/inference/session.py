"""One client's requests, from its first message to its last."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from robot_cl.core import Decision, InputError, Request
from robot_cl.inference import wire
from robot_cl.inference.dispatcher import Answer, Ticket
from robot_cl.inference.metrics import Metrics
from robot_cl.inference.packing import Images, pack, unpack
from robot_cl.inference.pool import BackendPool
from robot_cl.inference.scheduling.jobs import POLICY, Job, Outcome

_MAX_OPEN = 64
_MAX_UNSENT = 256
_ENOUGH_PIXELS = 640 * 480
_DRIFT = 1e-3
"""The maximum drift between two clocks, in seconds per second. Quartz is ten times better."""
_RETRY_FOR_S = 60.0
"""How long to retry for an openpi client, which has no deadline and cannot ask again."""


@dataclass(frozen=True)
class Limits:
    """A server's limits. The size and the rate of messages apply to each client."""

    max_bytes: int = 16 << 20
    max_rate: float = 500.0
    max_clients: int = 1024


class RefusalError(InputError):
    """Closes a client's connection. `cause` is the label in the metrics."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Session:
    """Turns messages into jobs, and their answers into messages.

    Attributes:
        outbox: Replies to send. An exception ends the connection.
        accepts_greetings: Whether it may be greeted again. openpi's client would take a second
            greeting for an answer.
    """

    def __init__(self, pool: BackendPool, metrics: Metrics, limits: Limits, client: str) -> None:
        self.outbox = asyncio.Queue[bytes | RefusalError]()
        self._greeted: wire.Greeting | None = None
        self._pool, self._metrics, self._limits, self._client = pool, metrics, limits, client
        self._tickets: set[Ticket[Request]] = set()
        self._credit, self._heard_at = limits.max_rate, time.monotonic()
        self._min_offset_s = math.inf
        self.accepts_greetings = False

    def greet(self) -> None:
        """Sends the greeting, if it has changed since the last one."""
        greeting = replace(self._pool.greeting, max_bytes=self._limits.max_bytes)
        if greeting != self._greeted:
            self._greeted = greeting
            self.outbox.put_nowait(pack(wire.write_greeting(greeting)))

    async def receive(self, data: bytes | str) -> None:
        now, message = time.monotonic(), {}
        self._check_limits(len(data), now)
        try:
            message = unpack(data)
            request, timing = wire.read_request(message, self._pool.spec, self._client)
            await self._shrink(request)
        except InputError as error:
            if (number := wire.id_of(message)) is None:
                raise RefusalError("malformed", str(error)) from None
            return self._decline(number, str(error))  # Stays open, as it may be a gateway.
        if timing is None:
            if self._tickets:
                raise RefusalError("rate", "Without ids, wait for each answer before asking again.")
            # A near deadline gives it its turn among the robots. It is renewed if it passes.
            return self._submit(request, None, now, self._openpi_job)
        # The smallest offset between the two clocks is a trip without delay. The rest is delay.
        self._min_offset_s = min(self._min_offset_s, now - timing.sent)
        sent = timing.sent + self._min_offset_s
        times = sent - timing.age_s, sent + timing.budget_s
        job = self._pool.job(self._client, *times)
        self.accepts_greetings = True
        self.greet()
        if len(self._tickets) >= _MAX_OPEN:
            return self._decline(timing.id, f"{_MAX_OPEN} requests are open already")
        self._submit(request, timing.id, now, lambda at: job)

    def close(self) -> None:
        for ticket in self._tickets:
            self._pool.dispatcher.withdraw(ticket)
        self._tickets.clear()

    async def _shrink(self, request: Request) -> None:
        """Shrinks huge images before batching, so that other clients do not wait for that."""
        for seen, camera in itertools.product(
            (request.observation, *request.past), self._pool.spec.cameras
        ):
            assert isinstance(seen.images, Images)
            enough = max(camera.height * camera.width, _ENOUGH_PIXELS)
            if seen.images.pixels(camera.name) > 2 * enough:
                await asyncio.to_thread(seen.images.shrink, camera.name, enough)

    def _decline(self, number: int, reason: str) -> None:
        self._metrics.requests.labels("dropped").inc()
        answer = Answer(Outcome.DECLINED, reason=reason)
        self.outbox.put_nowait(pack(wire.write_reply(answer, number, (), 0.0)))

    def _check_limits(self, size_bytes: int, now: float) -> None:
        limits, quiet_s = self._limits, now - self._heard_at
        self._heard_at = now
        self._min_offset_s += _DRIFT * quiet_s
        # The credit covers three seconds, because delayed messages arrive together after an outage.
        self._credit = min(self._credit + limits.max_rate * quiet_s, 3 * limits.max_rate) - 1
        if self._credit < 0:
            raise RefusalError("rate", f"Over the limit of {limits.max_rate:g} messages a second.")
        if size_bytes > limits.max_bytes:
            raise RefusalError("size", f"A message may have {limits.max_bytes:,} bytes at most.")
        if self.outbox.qsize() > _MAX_UNSENT:
            raise RefusalError("slow", "The answers are not being read.")

    def _openpi_job(self, now: float) -> Job:
        slowest_s = max(each.time_s for each in self._pool.greetings().values())
        return Job(
            self._client, POLICY, now, now + 0.25 + 4 * slowest_s * (1 + now - self._heard_at)
        )

    def _submit(
        self,
        request: Request,
        number: int | None,
        began: float,
        job_at: Callable[[float], Job],
        has_failed: bool = False,
    ) -> None:
        decisions: list[Decision] = []

        def log(decision: Decision) -> None:
            self._metrics.count(decision)
            decisions.append(decision._replace(time=decision.time - began))

        def done(answer: Answer) -> None:
            self._tickets.discard(ticket)
            now = time.monotonic()
            if number is None and answer.chunk is None:
                # A lost link may come back, but after a second failure the request may be at fault.
                if not (has_failed and ticket.cause) and now - began < _RETRY_FOR_S:
                    self._tickets.add(ticket)
                    return self._pool.timeline.call_at(now + 0.02, retry)
                return self.outbox.put_nowait(RefusalError("unserved", answer.reason))
            late = now > ticket.job.deadline
            outcome = "dropped" if answer.chunk is None else "late" if late else "on_time"
            self._metrics.requests.labels(outcome).inc()
            if answer.chunk is not None:
                self._metrics.seconds.observe(now - began)
            self.outbox.put_nowait(
                pack(wire.write_reply(answer, number or 0, decisions, now - began))
            )

        def retry() -> None:
            if ticket in self._tickets:
                self._tickets.discard(ticket)
                self._submit(request, number, began, job_at, has_failed or bool(ticket.cause))

        ticket = Ticket(job_at(time.monotonic()), request, done, log)
        self._tickets.add(ticket)
        self._pool.dispatcher.submit(ticket)
