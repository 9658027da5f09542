"""Opens the back ends of a config, and puts a scheduler over them."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from robot_cl.core import Camera, Dimension, InputError, Policy, Request, Spec
from robot_cl.inference.dispatcher import Dispatcher, Link
from robot_cl.inference.local import LocalLink
from robot_cl.inference.remote import RemoteLink
from robot_cl.inference.scheduling import make_scheduler
from robot_cl.inference.scheduling.jobs import POLICY, Job
from robot_cl.inference.settings import FALLBACK, BackendsConfig, BackendSettings
from robot_cl.inference.timeline import LiveTimeline, Timeline
from robot_cl.inference.wire import Greeting

Load = Callable[[BackendSettings], Policy]
"""Makes the policy of a back end that runs in this process."""

SAFETY_FACTOR = 1.25
"""Turns a typical latency into the conservative estimate that schedulers start from."""
_UNKNOWN_TIME_S = 0.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackendPool:
    """The open back ends of a config, with their scheduler. Requests and chunks follow `spec`."""

    spec: Spec
    timeline: Timeline
    dispatcher: Dispatcher[Request]
    links: Mapping[str, Link[Request]]
    """The link to each back end, including the fallback, which the scheduler does not know."""
    greetings: Callable[[], Mapping[str, Greeting]]
    """Returns the greetings of the back ends that have answered, by falling benefit."""

    @property
    def greeting(self) -> Greeting:
        """Describes the pool as one back end, with the version of its best one."""
        greetings = self.greetings().values()
        history, chunk_s = max(each.history for each in greetings), max(self._lengths_s().values())
        past_images = any(each.past_images and each.history > 1 for each in greetings)
        best = next(iter(greetings))
        return replace(
            best, spec=self.spec, chunk_s=chunk_s, history=history, past_images=past_images
        )

    def job(self, robot: str, arrival: float, deadline: float) -> Job:
        """Returns the job for a request. Its times are on the pool's timeline."""
        lengths_s = self._lengths_s()
        longest_s = max(lengths_s.values())
        shorter_s = {name: length for name, length in lengths_s.items() if length < longest_s}
        return Job(robot, POLICY, arrival, deadline, longest_s, shorter_s)

    def _lengths_s(self) -> dict[str, float]:
        lengths_s = {name: each.chunk_s for name, each in self.greetings().items()}
        return {name: s for name, s in lengths_s.items() if name != FALLBACK} or lengths_s


@contextlib.asynccontextmanager
async def open_pool(
    settings: BackendsConfig, load: Load, spec: Spec | None = None
) -> AsyncIterator[BackendPool]:
    """Loads or connects to every back end, and closes them on exit.

    Args:
        spec: The robot's spec. A server has none, and asks for all that its back ends read.
    """
    entries = settings.best_first
    links: dict[str, LocalLink | RemoteLink] = {}

    def greetings() -> dict[str, Greeting]:
        reached = (
            (entry.name, links[entry.name].greeting) for entry in entries if entry.name in links
        )
        return {name: greeting for name, greeting in reached if greeting is not None}

    async with contextlib.AsyncExitStack() as stack:
        for entry in sorted(entries, key=lambda entry: entry.openpi is not None):
            link: LocalLink | RemoteLink
            if entry.url is None:
                link = LocalLink()
                stack.push_async_callback(link.close)
                await link.load(functools.partial(load, entry))
                if entry.name == FALLBACK and entry.latency_s:  # No scheduler learns its time.
                    link.greeting = replace(link.greeting, time_s=entry.latency_s)
            else:
                link = RemoteLink(entry, spec or _spec_for_openpi(entry, greetings()))
                stack.push_async_callback(link.close)
                await link.connect()
            links[entry.name] = link
        problems = [link.problem for link in links.values() if isinstance(link, RemoteLink)]
        if not greetings():
            raise InputError(
                f"No back end answers. {'; '.join(filter(None, problems))}. Start `robot-cl serve` "
                "there, or correct the address."
            )
        for problem in filter(None, problems):
            _log.warning("Going on without %s. It is used once it answers.", problem)
        spec = spec or _covering(list(greetings().values()))
        for name, link in links.items():
            try:
                link.fit(spec)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        timeline = LiveTimeline(asyncio.get_running_loop())
        backends = [e.backend(_time_s(e, links[e.name])) for e in settings.backends]
        scheduler = make_scheduler(settings.scheduler, backends, timeline, settings.budget_per_hour)
        yield BackendPool(spec, timeline, Dispatcher(scheduler, links, timeline), links, greetings)


def _time_s(entry: BackendSettings, link: LocalLink | RemoteLink) -> float:
    measured_s = SAFETY_FACTOR * link.greeting.time_s if link.greeting else _UNKNOWN_TIME_S
    trip_s = link.trip_s if isinstance(link, RemoteLink) else 0.0
    return (entry.latency_s or measured_s) + SAFETY_FACTOR * trip_s


def _spec_for_openpi(entry: BackendSettings, greetings: Mapping[str, Greeting]) -> Spec | None:
    """Returns what a gateway's other back ends read, if this one needs their cameras' sizes."""
    if entry.openpi is None or entry.openpi.camera_width:
        return None
    if not greetings:
        raise InputError(
            f"The gateway cannot learn the size of the robots' images from {entry.name}, which is "
            "an openpi server. Add `camera_width:` and `camera_height:` to its `openpi:` section."
        )
    return _covering(list(greetings.values()))


def _covering(greetings: Sequence[Greeting]) -> Spec:
    """Returns the spec with every joint and camera that any of the back ends reads."""
    joints, cameras = dict[str, Dimension](), dict[str, Camera]()
    for greeting in greetings:
        joints |= {each.name: each for each in greeting.spec.joints if each.name not in joints}
        cameras |= {each.name: each for each in greeting.spec.cameras if each.name not in cameras}
    return replace(
        greetings[0].spec, joints=tuple(joints.values()), cameras=tuple(cameras.values())
    )
