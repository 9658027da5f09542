"""The `push` and `pull` verbs."""

from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store.places import Place, open_place
from robot_cl.store.places.folder import Folder
from robot_cl.sync.transfer import Transfer, Transferred
from robot_cl.workflows._transfer import run
from robot_cl.workflows._workspace import DEFAULT, Workspace

__all__ = ["Transferred", "pull", "push"]


def push(
    remote: str | Path,
    *,
    endpoint: str | None = None,
    verify: bool = False,
    sole_writer: bool = False,
    workspace: str | Path = DEFAULT,
) -> Transferred:
    """Copies the episodes, labels, versions and task files that a remote lacks. It deletes nothing.

    Promotions and rollbacks go too, unless the remote has newer or conflicting ones. This workspace
    is only read. If it is interrupted, the same command goes on from there.

    Args:
        remote: A folder, which then is a workspace too, or s3://BUCKET/PREFIX.
        endpoint: The URL of an S3-compatible server. By default AWS_ENDPOINT_URL, or else AWS.
        verify: true first reads back what the remote has, to send again whatever is damaged.
        sole_writer: true says that nobody else pushes meanwhile, for an S3 server that has no
            conditional writes.
    """
    source = _not_empty(open_place(Workspace(workspace).path), "workspace")
    target = open_place(remote, endpoint, sole_writer)
    return run(Transfer(source, target, pulling=False, replaces_damage=verify))


def pull(
    remote: str | Path, *, endpoint: str | None = None, workspace: str | Path = DEFAULT
) -> Transferred:
    """Fetches the episodes, labels, versions and task files that this workspace lacks.

    Newer promotions and rollbacks change the current version. Purged episodes stay away.

    Args:
        remote: A folder that was pushed to or is another workspace, or s3://BUCKET/PREFIX.
        endpoint: The URL of an S3-compatible server. By default AWS_ENDPOINT_URL, or else AWS.
    """
    target = open_place(Workspace(workspace).path)
    source = _not_empty(open_place(remote, endpoint), "remote")
    return run(Transfer(source, target, pulling=True))


def _not_empty(place: Place, key: str) -> Place:
    unfinished = isinstance(place, Folder) and place.store.unfinished()
    if not (unfinished or place.units("episodes") or place.units("versions")):
        raise InputError(f"{place} has no episodes or versions. Check {key}=.")
    return place
