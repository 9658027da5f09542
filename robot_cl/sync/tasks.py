"""Copies the task files that the target lacks."""

from robot_cl.sync.transfer import Transfer, safe_name


def copy(transfer: Transfer) -> None:
    there = transfer.target.digests("tasks")
    for name, digest in transfer.source.digests("tasks").items():
        if there.get(name) != digest and name.endswith((".yaml", ".yml")):
            with transfer.leaving_out_damage(name):
                _copy(transfer, f"tasks/{safe_name('task file', name)}")


def _copy(transfer: Transfer, key: str) -> None:
    data = transfer.source.read(key) or b""
    if transfer.target.update(key, lambda there: data if there is None else None):
        transfer.done.files.append(key)
    elif data != transfer.target.read(key):
        transfer.warn(f"{key} differs in {transfer.target}, and was left as it is there.")
