"""Real servers and clients for tests, on loopback or in namespaces."""

import asyncio
import concurrent.futures
import contextlib
import re
import signal
import subprocess
import threading
import time
import urllib.request
import uuid
from dataclasses import replace

import support
from robot_cl.core import Request, WallClock
from robot_cl.inference.local import blank_request
from robot_cl.inference.server import listening
from robot_cl.inference.service import ServerConfig
from robot_cl.inference.settings import BackendsConfig, BackendSettings
from robot_cl.inference.source import LiveSource
from support import COMMAND, FunctionPolicy, make_spec

SPEC = make_spec()


class Echo(FunctionPolicy):
    """Plans to stay where the joints are, for three seconds."""

    def __init__(self, version="v1", spec=SPEC, sleep_s=0.0):
        super().__init__(lambda request: [request.observation.joints] * 30, spec)
        self.version, self.sleep_s = version, sleep_s

    def infer(self, requests):
        time.sleep(self.sleep_s)
        for request in requests:
            list(request.observation.images.values())
        return [replace(chunk, version=self.version) for chunk in super().infer(requests)]


def hosting(policy=None, **fields):
    settings = BackendsConfig([BackendSettings("local", version="current")])
    return replace(ServerConfig(settings, lambda entry: policy or Echo()), **fields)


@contextlib.contextmanager
def server(what, host="127.0.0.1", port=0, tls=None):
    """Yields the address of a server on a thread of its own."""
    started = concurrent.futures.Future()

    async def work():
        try:
            async with listening(what, host, port, tls) as (_, bound):
                stop, loop = asyncio.Event(), asyncio.get_running_loop()
                started.set_result((bound, lambda: loop.call_soon_threadsafe(stop.set)))
                await stop.wait()
        except Exception as error:
            started.set_exception(error)

    (thread := threading.Thread(target=asyncio.run, args=(work(),))).start()
    bound, stop = started.result()
    try:
        yield f"{'wss' if tls else 'ws'}://{host}:{bound}"
    finally:
        stop()
        thread.join()


@contextlib.contextmanager
def command(folder, *words, program=COMMAND, env=None):
    """Yields the real `serve` as a process, with its `url` and a function that reads its `log`."""
    path = folder / f"serve-{uuid.uuid4().hex}.log"
    with path.open("w") as log:
        process = subprocess.Popen(
            [*program, "serve", "port=0", *map(str, words)], stdout=log, stderr=log, env=env
        )
    try:
        process.log = path.read_text
        until(lambda: "Serving" in process.log() or process.poll() is not None, 180)
        found = re.search(r"Serving .* at (\S+)", process.log())
        assert found, process.log()
        process.url = found[1]
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(60)
        finally:
            process.kill()


def client(url, spec=SPEC, **fields):
    settings = BackendsConfig([BackendSettings("server", url, **fields)])
    return contextlib.closing(LiveSource(settings, None, spec, WallClock()))


def request_for(source, robot="robot", joints=None):
    seen, now = blank_request(source.pool.spec).observation, time.monotonic()
    seen = replace(seen, time=now, joints=seen.joints if joints is None else joints)
    return Request(seen, "go", robot, "episode", now + 2)


def ask(source, robot="robot", joints=None):
    """Asks again and again, as the control loop does."""

    def answer():
        source.submit(request_for(source, robot, joints))
        return source.poll(robot)

    return until(answer)


def until(condition, timeout_s=30):
    """A server gets half of the usual time."""
    return support.until(condition, timeout_s)


def page(url, path, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(f"http{url[2:]}{path}", headers=headers)) as response:
        return response.read().decode()
