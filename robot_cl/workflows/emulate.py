"""The `emulate` verb."""

import contextlib
import functools
import itertools
import json
import logging
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from robot_cl import config
from robot_cl.core import InputError, Task, check_count, unknown_name
from robot_cl.rollout.runner import start_seed
from robot_cl.store.files import write_atomically
from robot_cl.workspace.workspace import DEFAULT, MAX_SEED, Workspace

_DEEDS = ("reset", "demonstrate", "watch")
_SOCKET, _CAMERA_HZ, _MAX_ORDER_BYTES = "person", 30, 8192
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Emulated:
    task: str
    success: bool
    """Whether the scene shows the task done."""

    def __str__(self) -> str:
        return f"{self.task} is {'done' if self.success else 'not done'}."


def emulate(
    task: str | None = None,
    *,
    do: str | None = None,
    desk: str | Path = "desk",
    workspace: str | Path = DEFAULT,
    seed: int | None = None,
    overrides: Sequence[str] = (),
) -> Emulated:
    """Emulates an SO-101, its leader arm and two cameras, until you press Ctrl-C.

    The emulator needs Linux. While it runs, you can send it commands with do= from another
    terminal.

    Args:
        task: The task whose scene is on the emulated desk. The emulator starts with red_to_yellow
            by default. To change the task later, give it together with do=reset.
        do: A command for the running emulator. reset lays the scene out again. demonstrate lets a
            script move the leader arm through the task. watch waits until the task is done or its
            time limit is reached.
        desk: The folder for the emulated ports, and for the configs robot.yaml and leader.yaml,
            which connect to those ports.
        seed: The random seed of the layout, for do=reset. By default, each reset gives a new
            layout.
        overrides: Hydra overrides for the simulator, such as robot.randomize.lights=0.3.
    """
    check_count("seed", seed or 0, 0, MAX_SEED)
    folder, opened = Path(desk).expanduser().absolute(), Workspace(workspace)
    if (seed is not None or (do and task)) and do != "reset":
        raise InputError("To change the task or its layout, give task= or seed= with do=reset.")
    if do is None:
        return _attend(folder, opened, task or "red_to_yellow", overrides)
    if do not in _DEEDS:
        raise unknown_name("do", do, _DEEDS)
    if task is not None and Path(task).is_file():  # The desk may run in another folder.
        task = str(Path(task).absolute())
    with socket.socket(socket.AF_UNIX) as link:
        if not _reached(link, folder):
            raise InputError(f"No desk is running in {folder}. Start `robot-cl emulate` first.")
        link.sendall(json.dumps({"do": do, "task": task, "seed": seed}).encode() + b"\n")
        answer = json.loads(link.makefile().readline() or '{"error": "The desk was stopped."}')
    if "error" in answer:
        raise InputError(answer["error"])
    return Emulated(**answer)


def _attend(folder: Path, workspace: Workspace, name: str, overrides: Sequence[str]) -> Emulated:
    parts = config.compose(overrides, robot="sim", teacher="scripted", desk=None)
    task, numbers = _simulated(workspace, name), itertools.count(1)
    simulator = functools.partial(parts["robot"], camera_hz=_CAMERA_HZ)
    with (
        _listening(folder) as listener,
        contextlib.closing(parts["desk"](folder, simulator, task)) as desk,
    ):
        for file, settings in desk.configs().items():
            write_atomically(folder / f"{file}.yaml", yaml.safe_dump(settings).encode())
        _log.info("Ready. The arms' configs are robot.yaml and leader.yaml in %s.", folder)

        def obey(order: dict[str, Any]) -> dict[str, Any]:
            nonlocal task
            if order["do"] == "reset":
                task = _simulated(workspace, order["task"]) if order["task"] else task
                layout = (0, next(numbers)) if order["seed"] is None else (order["seed"], 0)
                desk.reset(task, start_seed("emulate", task.name, *layout))
            elif order["do"] == "demonstrate":
                desk.demonstrate(parts["teacher"])
            else:
                desk.watch()
            return {"task": task.name, "success": desk.succeeded()}

        with contextlib.suppress(KeyboardInterrupt):
            while True:
                with listener.accept()[0] as link, contextlib.suppress(ConnectionError):
                    if line := link.makefile().readline(_MAX_ORDER_BYTES):
                        try:
                            answer = obey(json.loads(line))
                        except InputError as error:
                            answer = {"error": str(error)}
                        link.sendall(json.dumps(answer).encode() + b"\n")
        return Emulated(task.name, desk.succeeded())


def _simulated(workspace: Workspace, name: str) -> Task:
    if not (task := workspace.task(name)).simulated:
        raise InputError(f"{task.name} has no scene to put on the desk. Give a simulated task.")
    return task


def _reached(link: socket.socket, folder: Path) -> bool:
    with contextlib.suppress(OSError), contextlib.chdir(folder):  # An address has 107 bytes.
        return link.connect_ex(_SOCKET) == 0
    return False


@contextlib.contextmanager
def _listening(folder: Path) -> Iterator[socket.socket]:
    """Also clears away the ports and pipes of a desk that has ended."""
    with socket.socket(socket.AF_UNIX) as probe:
        if _reached(probe, folder):
            raise InputError(f"A desk is running in {folder}. Stop it, or give another desk=.")
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / _SOCKET).is_socket():
        raise InputError(f"{folder} holds other files. Give an empty or new folder as desk=.")
    for path in folder.iterdir():
        if path.is_fifo() or path.is_socket() or (path.is_symlink() and path.name.endswith("port")):
            path.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.chdir(folder):
            listener.bind(_SOCKET)
        listener.listen()
        yield listener
