"""Carries promotions and rollbacks to the target, if they are newer than its own."""

import logging
from collections.abc import Collection
from dataclasses import replace

from robot_cl.store.remotes.folder import Folder
from robot_cl.store.revisions import Revision
from robot_cl.sync.transfer import Transfer
from robot_cl.sync.version_index import VersionIndex
from robot_cl.workspace.promotions import Promotions
from robot_cl.workspace.versions import HISTORY, VersionStore

KEY = f"versions/{HISTORY}"

_log = logging.getLogger(__name__)


def copy(
    transfer: Transfer,
    data: bytes | None,
    source: VersionIndex,
    target: VersionIndex,
    had: Collection[str],
) -> None:
    """Merges the source's record into the target's.

    Args:
        data: The source's record, read before its versions were listed, so that it names no other.
        had: The identities of the versions that the target had before this transfer.
    """
    theirs = Promotions.parse(data, KEY, source.identify)
    if not theirs.decided.value:
        return
    ours = after = theirs
    both: Revision | None = None

    def change(there: bytes | None) -> bytes | None:
        nonlocal ours, after, both
        after = ours = Promotions.parse(there, f"{KEY} in {transfer.target}", target.identify)
        if (both := _merged(ours, had, theirs, source.names)) is not None:
            after = _named(transfer, target, ours, both)
            # A copy of an untracked record has no ids of decisions either.
            if theirs.untracked and after.decided == theirs.decided:
                after = replace(after, untracked=True, pulled=transfer.pulling or theirs.pulled)
        elif transfer.pulling:
            after = Promotions(ours.history, ours.decided.rivalled_by(theirs.decided))
        if after.current != ours.current:  # Logged before the write, as a kill may follow it.
            _log.info("Making %s current in %s.", after.current, transfer.target)
        same = (after.history, after.decided) == (ours.history, ours.decided)
        return None if same else after.to_bytes()

    transfer.update(KEY, change)
    wanted = theirs.decided.value[-1]
    # Versions are called as in the user's workspace, which is where the user would promote one.
    here = target if transfer.pulling else source
    ours_name = _called(ours, here)
    if after.current != ours.current:
        transfer.done.current, transfer.done.was_current = after.current, ours.current
    elif both is None:
        theirs_name = _called(theirs, here)
        transfer.conflicting_values(
            "The current version", theirs_name, ours_name, "promote version=NAME"
        )
    elif both.value[-1] != wanted:
        verb = "push" if transfer.pulling else "pull"
        transfer.warn(
            f"{ours_name} stays current in {transfer.target}, by a newer decision than that of "
            f"{transfer.source}. `robot-cl {verb}` passes it on."
        )
    elif wanted not in target.names or after.decided != both:
        transfer.done.damaged.append(HISTORY)
        transfer.warn(
            "The version promoted last is lost or damaged, so the current one stays in "
            f"{transfer.target}. Run `robot-cl check`, then `pull` that version or `promote` one."
        )


def _merged(
    ours: Promotions, we_had: Collection[str], theirs: Promotions, they_have: Collection[str]
) -> Revision | None:
    """Returns the newer decisions, or None if the two sides chose different versions."""
    first, second = ours.decided, theirs.decided
    if newer := first.merged(second):
        return newer
    if _is_behind(ours, we_had, theirs, they_have):
        return Revision(second.value, second.seen)
    if _is_behind(theirs, they_have, ours, we_had):
        return first
    if first.value[-1:] == second.value[-1:]:  # Both sides must choose the same way to get there.
        return first.joined(second, max(first.value, second.value, key=lambda v: (len(v), v)))
    return None


def _is_behind(
    one: Promotions, one_has: Collection[str], other: Promotions, other_has: Collection[str]
) -> bool:
    """Whether a record that has only names can be shown to be the older."""
    if not one.untracked:
        return False
    short, long = one.decided.value, other.decided.value
    if long[: len(short)] == short and long != short and long[len(short)] not in one_has:
        return True  # It cannot have rolled back a version that it never had.
    return one.pulled and not other.pulled and all(each in other_has for each in short)


def _named(
    transfer: Transfer, target: VersionIndex, ours: Promotions, decided: Revision
) -> Promotions:
    """Returns the target's record of these decisions, or `ours` without a sound version to run."""
    history = [target.names[each] for each in decided.value if each in target.names]
    if not history or (ours.history and decided.value[-1] not in target.names):
        return ours
    unverified = history[-1] != ours.current and history[-1] not in transfer.done.versions
    if unverified and isinstance(transfer.target, Folder):
        is_intact = VersionStore(transfer.target.path).is_intact(history[-1])
        return Promotions(history, decided) if is_intact else ours
    return Promotions(history, decided)


def _called(promotions: Promotions, here: VersionIndex) -> str:
    name = next((here.names.get(each) for each in promotions.decided.value[-1:]), None)
    return name or f"another version (its {promotions.current})"
