"""Runs one verb for the server, in a process of its own.

A simulator's GL context is bound to one thread, and a robot must hold even if the server hangs.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from robot_cl import progress, workflows
from robot_cl.core import InputError
from robot_cl.studio.page_controls import PageControls
from robot_cl.studio.wire import LENGTHS, pack

Message = dict[str, Any]
_SAVING_S = 15


class _Link:
    def __init__(self, descriptor: int) -> None:
        self._socket, self._lock = socket.socket(fileno=descriptor), threading.RLock()
        self._socket.set_inheritable(False)

    def send(self, packet: bytes) -> None:
        with self._lock, contextlib.suppress(OSError):  # `messages` ends if the server is gone.
            self._socket.sendall(packet)

    def tell(self, kind: str, **fields: Any) -> None:
        self.send(pack({"type": kind, **fields}))

    def messages(self) -> Iterator[Message]:
        with contextlib.suppress(OSError), self._socket.makefile("rb") as stream:
            while len(lengths := stream.read(LENGTHS.size)) == LENGTHS.size:
                yield json.loads(stream.read(sum(LENGTHS.unpack(lengths))))


class _Log(logging.Handler):
    def __init__(self, link: _Link) -> None:
        super().__init__(logging.INFO)
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        warns = record.levelno >= logging.WARNING
        self._link.tell("log", line={"text": record.getMessage(), "warns": warns})


def main(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    link = _Link(descriptor)
    job = next(messages := link.messages())
    sys.path[:] = job["path"]  # A user's plug-ins are found as the server would find them.
    progress.show_log()
    progress.report_to(lambda bar: link.tell("state", progress=bar._asdict()))
    logging.getLogger("robot_cl").addHandler(_Log(link))
    controls = None if job["verb"] == "learn" else PageControls(link.send)
    threading.Thread(target=_listen, args=(messages, controls), daemon=True).start()
    keys = job["keys"] | ({} if controls is None else {"controls": controls})
    outcome = _outcome(functools.partial(getattr(workflows, job["verb"]), **keys))
    link.tell("end", **outcome, **({} if controls is None else controls.summary()))


def _listen(messages: Iterator[Message], controls: PageControls | None) -> None:
    """Passes the server's messages to the controls. Once the server is gone, it stops the verb."""
    for message in messages:
        if controls is not None:
            controls.receive(message)
    if controls is not None:
        controls.receive({"type": "press", "button": "stop"})
        time.sleep(_SAVING_S)  # Gives the verb time to save. After that, only training is left.
    os.killpg(0, signal.SIGINT)


def _outcome(work: Callable[[], Any]) -> Message:
    try:
        result = work()
    except KeyboardInterrupt:
        return {"cancelled": True}
    except (InputError, OSError) as error:
        return {"error": str(error)}
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{error!r}. The studio's terminal shows where."}
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    if isinstance(result, workflows.Learned):
        return {"result": dataclasses.asdict(result)}
    return {"result": {"versions": result.versions if isinstance(result, workflows.Taught) else []}}


if __name__ == "__main__":
    main(int(sys.argv[1]))
