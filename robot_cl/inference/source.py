"""Chunk sources that get their chunks from a pool of back ends."""

import asyncio
import collections
import concurrent.futures
import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from robot_cl.core import Chunk, Clock, Decision, Request, Spec
from robot_cl.inference.dispatcher import Answer, Ticket
from robot_cl.inference.pool import BackendPool, Load, open_pool
from robot_cl.inference.scheduling.jobs import Job
from robot_cl.inference.settings import FALLBACK, BackendsConfig

_MAX_UNREAD = 10_000
_EPSILON_S = 1e-6


@dataclass
class _Mailbox:
    """One episode's results. Cancelling discards it, so that late answers reach no one."""

    episode_id: str
    ticket: Ticket[Request] | None = None
    falling_back: bool = False
    chunks: collections.deque[Chunk] = field(default_factory=collections.deque)
    newest: Chunk | None = None
    decisions: collections.deque[Decision] = field(
        default_factory=lambda: collections.deque(maxlen=_MAX_UNREAD)
    )
    numbers: Iterator[int] = field(default_factory=itertools.count)


class ScheduledSource:
    """Keeps one request open per robot, and asks the fallback before the queue runs empty.

    This class advances a simulated pool with the robots' clock. `LiveSource` runs a real one.

    Attributes:
        problem: Why the last request got no chunk, until one does.
    """

    def __init__(self, pool: BackendPool, clock: Clock) -> None:
        self.pool, self._clock = pool, clock
        self.problem: str | None = None
        self._mailboxes: dict[str, _Mailbox] = {}

    @property
    def version(self) -> str:
        """The version on the back end with the highest benefit."""
        return self.pool.greeting.version

    def submit(self, request: Request) -> None:
        self._catch_up()
        box = self._mailboxes.get(request.robot_id)
        if box is None or box.episode_id != request.episode_id:
            self.cancel(request.robot_id)
            box = self._mailboxes[request.robot_id] = _Mailbox(request.episode_id)
        if box.chunks:
            return
        ahead_s = self._clock.now() - self.pool.timeline.now()
        times = request.observation.time - ahead_s, request.deadline - ahead_s
        job = self.pool.job(request.robot_id, *times)
        if box.ticket is None:
            self._ask(box, job, request, ahead_s)
        if (fallback := self.pool.greetings().get(FALLBACK)) and not box.falling_back:
            # The next tick would be too late to start it.
            needed_s = 1.5 * fallback.time_s + 1 / self.pool.spec.rate_hz + _EPSILON_S
            if request.deadline - self._clock.now() < needed_s:
                self._fall_back(box, job, request)

    def poll(self, robot_id: str) -> Chunk | None:
        self._catch_up()
        if (box := self._mailboxes.get(robot_id)) is None or not box.chunks:
            return None
        arrived = [box.chunks.popleft() for _ in range(len(box.chunks))]
        return arrived[-1]

    def cancel(self, robot_id: str) -> None:
        box = self._mailboxes.pop(robot_id, None)
        if box is not None and (ticket := box.ticket) is not None:
            self._post(lambda: self.pool.dispatcher.withdraw(ticket))

    def decisions(self, robot_id: str) -> Sequence[Decision]:
        if (box := self._mailboxes.get(robot_id)) is None:
            return ()
        return [box.decisions.popleft() for _ in range(len(box.decisions))]

    def _ask(self, box: _Mailbox, job: Job, request: Request, ahead_s: float) -> None:
        def log(decision: Decision) -> None:
            box.decisions.append(decision._replace(time=decision.time + ahead_s))

        def done(answer: Answer) -> None:
            if (chunk := answer.chunk) is not None and chunk.replaces(box.newest):
                box.newest = chunk
                box.chunks.append(chunk)
            elif chunk is not None:
                reason = "the fallback's chunk is newer, and lasts as long"
                log(Decision(self.pool.timeline.now(), ticket.number, "discard", "", reason))
            self.problem, box.ticket = answer.reason or None, None

        box.ticket = ticket = Ticket(job, request, done, log, next(box.numbers))
        self._post(lambda: self.pool.dispatcher.submit(ticket))

    def _fall_back(self, box: _Mailbox, job: Job, request: Request) -> None:
        def done(answers: Sequence[Answer]) -> None:
            action, reason = "fail", answers[0].reason
            if (chunk := answers[0].chunk) is not None and box.newest is before:
                action, reason, box.newest = "answer", f"by {chunk.version}", chunk
                box.chunks.append(chunk)
            elif chunk is not None:
                action, reason = "discard", "a back end answered first"
            box.decisions.append(
                Decision(timeline.now() + ahead_s, number, action, FALLBACK, reason)
            )
            box.falling_back = False

        now, number, timeline = self._clock.now(), next(box.numbers), self.pool.timeline
        ahead_s, left_ms = now - timeline.now(), 1000 * max(request.deadline - now, 0)

        box.falling_back, before = True, box.newest
        box.decisions.append(Decision(now, number, "start", FALLBACK, f"{left_ms:.0f} ms are left"))
        self._post(lambda: self.pool.links[FALLBACK].run([(job, request)], done))

    def _post(self, event: Callable[[], None]) -> None:
        self.pool.timeline.call_at(-math.inf, event)

    def _catch_up(self) -> None:
        # Events play only when the clock moves, so one moment's requests are scheduled together.
        if (now := self._clock.now()) > self.pool.timeline.now():
            self.pool.timeline.sleep_until(now)


class LiveSource(ScheduledSource):
    """Opens the back ends, and runs them and the scheduler on a thread of its own."""

    def __init__(self, settings: BackendsConfig, load: Load, spec: Spec, clock: Clock) -> None:
        opened = concurrent.futures.Future[BackendPool]()

        async def keep_open() -> None:
            try:
                async with open_pool(settings, load, spec) as pool:
                    opened.set_result(pool)
                    await asyncio.Event().wait()
            except Exception as error:
                opened.set_exception(error)

        self._failure: BaseException | None = None
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(self._note_failure)
        self._task = self._loop.create_task(keep_open())
        self._thread = threading.Thread(target=self._work, name="scheduler", daemon=True)
        self._thread.start()
        try:
            super().__init__(opened.result(), clock)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has ended already.
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def _work(self) -> None:
        with contextlib.closing(self._loop), contextlib.suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def _note_failure(self, loop: object, context: dict[str, object]) -> None:
        if "handle" in context and isinstance(error := context.get("exception"), BaseException):
            self._failure = error

    def _post(self, event: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(event)

    def _catch_up(self) -> None:
        if self._failure is not None:
            raise self._failure
