"""The steps of a push or pull, in an order that is safe to stop anywhere."""

from robot_cl.store.leftovers import sweep
from robot_cl.store.remotes.folder import Folder
from robot_cl.sync import current, episodes, labels, tasks, versions
from robot_cl.sync.transfer import Transfer, Transferred
from robot_cl.sync.version_index import VersionIndex
from robot_cl.workspace.task_history import TASK_HISTORY
from robot_cl.workspace.versions import HISTORY


def run(transfer: Transfer) -> Transferred:
    episodes.refuse_newer_format(transfer.target)
    if isinstance(transfer.target, Folder):
        sweep(transfer.target.path)
    if transfer.replaces_damage:
        versions.verify_target(transfer)
        episodes.verify_target(transfer)
    unwanted = episodes.unwanted(transfer.target)
    missing = transfer.source.units("episodes") - unwanted
    with transfer.leaving_out_damage(TASK_HISTORY):
        tasks.copy(transfer)
    labels.copy(transfer, missing)
    episodes.copy(transfer, missing)
    episodes.copy_unfinished(transfer, but=unwanted | missing)
    promoted = transfer.source.read(current.KEY)
    source, target = VersionIndex(transfer.source), VersionIndex(transfer.target)
    had = set(target.names)
    versions.copy(transfer, source, target)
    with transfer.leaving_out_damage(HISTORY):  # Last, as a robot may switch at once.
        current.copy(transfer, promoted, source, target, had)
    return transfer.done
