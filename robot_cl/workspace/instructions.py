"""Stops a policy without a language model from running on an instruction it has not learned."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from robot_cl.core import InputError, Task
from robot_cl.core.text import listed
from robot_cl.store import Episode
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace


def plain(words: str) -> str:
    """Returns an instruction without case and punctuation, as the policies read it."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", words).casefold())) or words


def understands(version: Version) -> bool:
    """Returns whether the version has a language model, and so may follow new instructions."""
    if "understands" in version.config:
        return bool(version.config["understands"])
    from_lerobot = "wiring" in version.normalization
    return from_lerobot and version.settings.get("type") not in (None, "act", "diffusion")


def known_words(workspace: Workspace, version: Version) -> dict[str, set[str]]:
    """Returns, by `plain` instruction, the tasks for which the version has learned it."""
    said = [*version.tasks.items()]
    if "instructions" in version.config:
        said += [(task, i) for task, some in version.config["instructions"].items() for i in some]
    else:
        learned = {id_ for each in workspace.ancestry(version) for id_ in each.episodes}
        edits = workspace.store.labels
        edited = {id_ for id_ in edits.ids() & learned if "instruction" in edits.changes(id_)}
        unedited = learned - edited  # An edit may be newer than the version.
        said += [
            (e.labels.task, e.labels.instruction) for e in workspace.episodes if e.id in unedited
        ]
    known: dict[str, set[str]] = {}
    for task, instruction in said:
        known.setdefault(plain(instruction), set()).add(task)
    return known


def as_demonstrated(task: Task, episodes: Sequence[Episode], parent: Version | None) -> str:
    """Returns the instruction that a new version stores for a task.

    That is the task's own if any episode has it, and otherwise the most common one.
    """
    said = Counter(e.labels.instruction for e in episodes if e.labels.task == task.name)
    if not said:
        return (parent.tasks if parent else {}).get(task.name, task.instruction)
    if plain(task.instruction) in map(plain, said):
        return task.instruction
    return said.most_common(1)[0][0]


def as_learned(workspace: Workspace, version: Version, task: Task) -> Task:
    """Returns the task with an instruction that the version has learned for it."""
    if version.tasks.get(task.name, task.instruction) == task.instruction or understands(version):
        return task
    if task.name in known_words(workspace, version).get(plain(task.instruction), ()):
        return task
    return replace(task, instruction=version.tasks[task.name])


def task_meant(
    workspace: Workspace,
    version: Version,
    task: str | None,
    instruction: str | None,
    new_words: bool = False,
) -> Task:
    """Returns the task that a version is to run. A learned instruction selects its own task."""
    if instruction is None:
        found = workspace.task(task or version.task)
        if found.name in version.tasks:
            return as_learned(workspace, version, found)
        if new_words or understands(version):
            return found
        if plain(found.instruction) not in known_words(workspace, version):
            raise _not_learned(version, found.instruction)
        return found
    found = workspace.task(task or version.task, instruction)
    meant = sorted(known_words(workspace, version).get(plain(instruction), ()))
    if task is None and len(meant) == 1:
        return workspace.task(meant[0], instruction)
    if task is not None and (found.name in meant or new_words):
        return found
    if meant:
        raise InputError(
            f"{version.name} has learned these words for {listed(meant, 3)}. Give "
            f"{'one of those as' if len(meant) > 1 else 'that as'} task=."
        )
    if not (new_words or understands(version)):
        raise _not_learned(version, instruction)
    if task is None and len(version.tasks) > 1:
        raise InputError(
            "These words are new, so say with task= which task the episodes are to be stored and "
            f"judged as: {listed([*version.tasks], 5)}."
        )
    return found


def _not_learned(version: Version, instruction: str) -> InputError:
    return InputError(
        f"{version.name} does not understand language, and has not learned "
        f"{instruction[:200]!r}, so it might do anything. It knows: "
        f"{'; '.join(version.tasks.values())}. To try other words anyway, add new_words=true."
    )
