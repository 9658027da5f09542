"""The `emulate` verb."""

import contextlib
import functools
import itertools
import json
import logging
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml

from robot_cl import config
from robot_cl.core import InputError, Task, unknown_name
from robot_cl.core.settings import between, checked
from robot_cl.rollout.runner import start_seed
from robot_cl.store.files import write_atomically
from robot_cl.workspace.workspace import DEFAULT, MAX_SEED, Workspace

_COMMANDS = ("reset", "demonstrate", "watch")
_SOCKET, _CAMERA_HZ, _MAX_COMMAND_BYTES = "person", 30, 8192
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Emulated:
    task: str
    success: bool
    """Whether the scene shows the task done."""

    def __str__(self) -> str:
        return f"{self.task} is {'done' if self.success else 'not done'}."


@checked()
def emulate(
    task: str | None = None,
    *,
    do: str | None = None,
    desk: str | Path = "desk",
    workspace: str | Path = DEFAULT,
    seed: Annotated[int, between(0, MAX_SEED)] | None = None,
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
    folder = Path(desk).expanduser().absolute()
    changes_scene = seed is not None or (do and task)
    if changes_scene and do != "reset":
        raise InputError("To change the task or its layout, give task= or seed= with do=reset.")
    if do is None:
        return _run_emulator(folder, Workspace(workspace), task or "red_to_yellow", overrides)
    return _send_command(folder, do, task, seed)


def _send_command(folder: Path, do: str, task: str | None, seed: int | None) -> Emulated:
    if do not in _COMMANDS:
        raise unknown_name("do", do, _COMMANDS)
    if task is not None and Path(task).is_file():  # The emulator may run in another folder.
        task = str(Path(task).absolute())
    with socket.socket(socket.AF_UNIX) as link:
        if not _connects(link, folder):
            raise InputError(f"No desk is running in {folder}. Start `robot-cl emulate` first.")
        link.sendall(json.dumps({"do": do, "task": task, "seed": seed}).encode() + b"\n")
        answer = json.loads(link.makefile().readline() or '{"error": "The desk was stopped."}')
    if "error" in answer:
        raise InputError(answer["error"])
    return Emulated(**answer)


def _run_emulator(
    folder: Path, workspace: Workspace, name: str, overrides: Sequence[str]
) -> Emulated:
    configs = config.compose(overrides, robot="sim", teacher="scripted", desk=None)
    task, numbers = _simulated_task(workspace, name), itertools.count(1)
    simulator = functools.partial(configs["robot"], camera_hz=_CAMERA_HZ)
    with (
        _listen(folder) as listener,
        contextlib.closing(configs["desk"](folder, simulator, task)) as desk,
    ):
        for file, settings in desk.configs().items():
            write_atomically(folder / f"{file}.yaml", yaml.safe_dump(settings).encode())
        _log.info("Ready. The arms' configs are robot.yaml and leader.yaml in %s.", folder)

        def execute(command: dict[str, Any]) -> dict[str, Any]:
            nonlocal task
            if command["do"] == "reset":
                task = _simulated_task(workspace, command["task"]) if command["task"] else task
                layout = (0, next(numbers)) if command["seed"] is None else (command["seed"], 0)
                desk.reset(task, start_seed("emulate", task.name, *layout))
            elif command["do"] == "demonstrate":
                desk.demonstrate(configs["teacher"])
            else:
                desk.watch()
            return {"task": task.name, "success": desk.succeeded()}

        with contextlib.suppress(KeyboardInterrupt):
            while True:
                _answer_one(listener, execute)
        return Emulated(task.name, desk.succeeded())


def _answer_one(listener: socket.socket, execute: Callable[[Any], dict[str, Any]]) -> None:
    with listener.accept()[0] as link, contextlib.suppress(ConnectionError):
        if line := link.makefile().readline(_MAX_COMMAND_BYTES):
            try:
                answer = execute(json.loads(line))
            except InputError as error:
                answer = {"error": str(error)}
            link.sendall(json.dumps(answer).encode() + b"\n")


def _simulated_task(workspace: Workspace, name: str) -> Task:
    if not (task := workspace.task(name)).simulated:
        raise InputError(f"{task.name} has no scene to put on the desk. Give a simulated task.")
    return task


def _connects(link: socket.socket, folder: Path) -> bool:
    # The socket's path is relative, because it may have at most 107 bytes.
    with contextlib.suppress(OSError), contextlib.chdir(folder):
        return link.connect_ex(_SOCKET) == 0
    return False


def _listen(folder: Path) -> socket.socket:
    """Opens the command socket, after removing the ports and pipes of an earlier emulator."""
    with socket.socket(socket.AF_UNIX) as probe:
        if _connects(probe, folder):
            raise InputError(f"A desk is running in {folder}. Stop it, or give another desk=.")
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / _SOCKET).is_socket():
        raise InputError(f"{folder} holds other files. Give an empty or new folder as desk=.")
    for path in folder.iterdir():
        if path.is_fifo() or path.is_socket() or (path.is_symlink() and path.name.endswith("port")):
            path.unlink()
    with contextlib.chdir(folder):
        return socket.create_server(_SOCKET, family=socket.AF_UNIX)
