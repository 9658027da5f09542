"""Finds out which versions back ends run, and whether they have learned a task's words."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from robot_cl.core import InputError, Task
from robot_cl.inference.pool import open_pool
from robot_cl.inference.settings import BackendsConfig, BackendSettings, read_settings
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.local_backend import Loader
from robot_cl.workspace import Version, Workspace
from robot_cl.workspace.instructions import known_words, plain, task_meant, understands

_log = logging.getLogger(__name__)


def versions_behind(workspace: Workspace, backends: str | Path) -> list[Version]:
    """Returns the workspace's versions that the back ends run, the most preferred back end's first.

    A server or an ONNX folder is asked for its version's name. If it does not name a version of
    this workspace, it is taken to run the current version, if there is one. An openpi server is
    left out, because it runs a model of its own that understands language.
    """
    known = [version.name for version in workspace.versions.versions()]
    names = []
    for entry in read_settings(backends).best_first:
        if entry.url is None and entry.onnx is None:
            names.append(entry.version)
        elif known and entry.openpi is None:
            reported = _reported_version(entry, workspace)
            if reported in known:
                names.append(reported)
            elif current := workspace.versions.current():
                _log.info("Assuming that %s knows the same tasks as %s.", entry.name, current)
                names.append(current)
    return [workspace.version(name) for name in dict.fromkeys(names)]


def task_for(
    workspace: Workspace,
    versions: Sequence[Version],
    task: str | None,
    instruction: str | None,
    new_words: bool,
) -> Task:
    """Returns the task to run when any of `versions` may act, with a time limit that suits them.

    The first version chooses the task and its words. Unless `new_words` is true, every version must
    have learned those words or understand language.
    """
    if not versions:
        if task is None:
            raise InputError("Say what to do, with task=NAME.")
        return workspace.task(task, instruction)
    found = task_meant(workspace, versions[0], task, instruction, new_words)
    if not new_words:
        check_understood(workspace, versions, found.instruction)
    return with_time_for(found, *versions)


def check_understood(workspace: Workspace, versions: Sequence[Version], instruction: str) -> None:
    """Refuses an instruction that a version without a language model has not learned."""
    for version in versions:
        if not understands(version) and plain(instruction) not in known_words(workspace, version):
            raise InputError(
                f"{version.name} does not understand language, and has not learned "
                f"{instruction[:200]!r}, so it might do anything. To let it act on these words "
                "anyway, add new_words=true."
            )


def _reported_version(entry: BackendSettings, workspace: Workspace) -> str | None:
    async def ask() -> str | None:
        # If it cannot be opened, the rollout says why when it opens all the back ends.
        with contextlib.suppress(InputError):
            async with open_pool(BackendsConfig([entry]), Loader(workspace.path, "cpu")) as pool:
                return pool.greeting.version
        return None

    # The caller's thread may already have an event loop, as in a notebook.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()
