"""The `push` and `pull` verbs."""

from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store.places import Place, open_place
from robot_cl.workflows._transfer import Transfer, Transferred
from robot_cl.workflows._workspace import DEFAULT, Workspace

__all__ = ["Transferred", "pull", "push"]


def push(
    remote: str | Path,
    *,
    endpoint: str | None = None,
    verify: bool = False,
    workspace: str | Path = DEFAULT,
) -> Transferred:
    """Copies the episodes, labels, versions and task files that a remote lacks. It deletes nothing.

    If it is interrupted, the same command goes on from there.

    Args:
        remote: A folder, which then is a workspace too, or s3://BUCKET/PREFIX.
        endpoint: The URL of an S3-compatible server. By default AWS_ENDPOINT_URL, or else AWS.
        verify: true first reads back what the remote has, to send again whatever is damaged.
    """
    store = Workspace(workspace).store
    store.recover()
    source = _not_empty(open_place(store.workspace), "workspace")
    transfer = Transfer(source, open_place(remote, endpoint), store, pushing=True)
    if verify:
        transfer.verify_target()
    return transfer.run()


def pull(
    remote: str | Path, *, endpoint: str | None = None, workspace: str | Path = DEFAULT
) -> Transferred:
    """Fetches the episodes, labels, versions and task files that this workspace lacks.

    The current version stays, if there is one. Purged episodes are not fetched again.

    Args:
        remote: A folder that was pushed to or is another workspace, or s3://BUCKET/PREFIX.
        endpoint: The URL of an S3-compatible server. By default AWS_ENDPOINT_URL, or else AWS.
    """
    store = Workspace(workspace).store
    source = _not_empty(open_place(remote, endpoint), "remote")
    transfer = Transfer(source, open_place(store.workspace), store, pushing=False)
    return transfer.run(skipped=store.purged_ids())


def _not_empty(place: Place, key: str) -> Place:
    if not place.units("episodes") and not place.units("versions"):
        raise InputError(f"{place} has no episodes or versions. Check {key}=.")
    return place
