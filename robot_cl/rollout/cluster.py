"""Runs jobs on a Ray cluster whose nodes do not share the workspace.

Each worker has a scratch workspace. A job is sent with its paths pointing there, and the episodes
and versions that it mentions travel with it. What it adds comes back once it has finished, so a
worker that dies leaves nothing half done, and Ray runs its job again.
"""

import contextlib
import io
import itertools
import logging
import os
import pickle
import shutil
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from robot_cl.core import InputError
from robot_cl.parallel import Workers, core_count
from robot_cl.store import Episode, EpisodeStore
from robot_cl.store.files import names_in, publish, sync_tree
from robot_cl.workspace.versions import Version

Files = dict[str, bytes]
"""File contents, by their path within the workspace."""

_RETURNED = ("episodes", "versions", "curves", "stages")
"""The folders that jobs add to. They are stored in this order, as later ones refer to earlier."""
_RETRIES = 5
_WAIT_S = 30
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_workers(
    cluster: str | None, workspace: Path, workers: int | None, device: str = "cpu"
) -> Iterator[Workers]:
    """Yields the workers for `run_jobs`: a Ray cluster, or else a number of local processes."""
    if cluster is None:
        yield workers
        return
    core_count(workers)  # Refuses a bad number.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError("cluster= needs Ray: pip install 'robot-cl[cluster]'") from None
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():  # The calling program may have its own connection.
            _connect(ray, cluster, workers)
            stack.callback(ray.shutdown)
        joined = _Cluster(ray, workspace, workers, gpus=int(device.startswith("cuda")))
        stack.callback(joined.clean)
        yield joined


def _connect(ray: Any, address: str, workers: int | None) -> None:
    options: dict[str, Any] = {}
    if address == "local":
        # Ray runs any code that reaches its ports, so a local cluster listens only on loopback.
        options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "num_cpus": workers}
    fix = "Give cluster= the HOST:PORT that `ray start --head` printed, or auto, or local."
    try:
        if address not in ("local", "auto"):
            host, _, port = address.rpartition(":")  # Ray itself would keep trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"Cannot join the Ray cluster {address}: {error}. {fix}") from error


class _Cluster:
    def __init__(self, ray: Any, workspace: Path, max_jobs: int | None, gpus: int) -> None:
        self._ray, self._workspace, self._max_jobs = ray, workspace, max_jobs
        self._scratch = f"robot-cl-{uuid.uuid4().hex}"
        self._sent: dict[str, Any] = {}
        self._remote = ray.remote(_work).options(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES)

    def run[T](self, jobs: Sequence[Callable[[], T]], on_done: Callable[[T], object]) -> list[T]:
        ray, waiting = self._ray, iter(enumerate(jobs))
        running, results, warned = dict[Any, int](), dict[int, T](), False
        try:
            while len(results) < len(jobs):
                free = (self._max_jobs or len(jobs)) - len(running)
                running |= {self._submit(job): n for n, job in itertools.islice(waiting, free)}
                done, _ = ray.wait(list(running), timeout=_WAIT_S)
                if not done and not warned and not ray.cluster_resources().get("CPU"):
                    _log.warning("The cluster has no CPUs. Waiting for a node to join.")
                    warned = True
                for reference in done:
                    results[running.pop(reference)] = result = self._receive(reference)
                    on_done(result)
        finally:
            for reference in running:
                ray.cancel(reference, force=True)
        return [results[number] for number in range(len(jobs))]

    def clean(self) -> None:
        ray = self._ray
        remove = ray.remote(_remove)
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
        selectors = [{"ray.io/node-id": node} for node in nodes]
        calls = [
            remove.options(num_cpus=0, label_selector=s).remote(self._scratch) for s in selectors
        ]
        ray.wait(calls, num_returns=len(calls), timeout=10)

    def _submit(self, job: Callable[[], object]) -> Any:
        data, needs = _dumps(job, self._workspace)
        for entry in needs - self._sent.keys():
            self._sent[entry] = self._ray.put(_read(self._workspace, entry))
        return self._remote.remote(self._scratch, data, {e: self._sent[e] for e in needs})

    def _receive(self, reference: Any) -> Any:
        errors = self._ray.exceptions
        try:
            data, made = self._ray.get(reference)
        except errors.RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise error.cause from None
            if isinstance(error.cause, ImportError):
                raise InputError(f"{error.cause} on a node. Install it on every one.") from error
            raise
        except errors.RayError as error:
            raise InputError(
                f"The cluster kept losing a job ({type(error).__name__}). Ray's logs on its "
                "nodes say why. Then repeat the command."
            ) from error
        store = EpisodeStore(self._workspace)
        with store.staging() as folder:
            for entry, files in made.items():
                _write(folder, files)
                sync_tree((folder / entry).parent)
                _adopt(store, folder, entry)
        return _loads(data, self._workspace)


def _adopt(store: EpisodeStore, folder: Path, entry: str) -> None:
    final = store.workspace / entry
    if entry.startswith("episodes/"):
        store.write_root()
        store.add(folder / entry)
    elif entry.startswith("curves/") or not final.is_dir():
        shutil.rmtree(final, ignore_errors=True)
        publish(folder / entry, final)


def _work(scratch: str, data: bytes, needs: dict[str, Any]) -> tuple[bytes, dict[str, Files]]:
    """Runs a job on a node. Returns its result, and the files that it added to the workspace."""
    import ray

    workspace = Path(tempfile.gettempdir(), scratch, str(os.getpid()))
    workspace.parent.mkdir(mode=0o700, exist_ok=True)
    # Episodes stay from job to job, and with them their cached frames. All else starts afresh.
    for group in ("training", *_RETURNED[1:]):
        shutil.rmtree(workspace / group, ignore_errors=True)
    missing = [reference for entry, reference in needs.items() if not (workspace / entry).exists()]
    for files in ray.get(missing):
        _write(workspace, files)
    before = _entries(workspace)
    result = _loads(data, workspace)()
    made = {entry: _read(workspace, entry) for entry in _entries(workspace) if entry not in before}
    return _dumps(result, workspace)[0], made


def _remove(scratch: str) -> None:
    shutil.rmtree(Path(tempfile.gettempdir(), scratch), ignore_errors=True)


def _entries(workspace: Path) -> dict[str, None]:
    return {
        f"{group}/{name}": None
        for group in _RETURNED
        for name in names_in(workspace / group, only_folders=group != "stages")
    }


def _read(workspace: Path, entry: str) -> Files:
    top = workspace / entry
    paths = [top] if top.is_file() else filter(Path.is_file, top.rglob("*"))
    return {path.relative_to(workspace).as_posix(): path.read_bytes() for path in paths}


def _write(workspace: Path, files: Files) -> None:
    for name, data in files.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_bytes(data)


def _dumps(value: object, workspace: Path) -> tuple[bytes, set[str]]:
    """Pickles a value with relative paths. Also returns the episodes and versions that it needs."""
    from ray.cloudpickle import CloudPickler

    needs, file = set[str](), io.BytesIO()

    class Pickler(CloudPickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> str | None:
            if isinstance(item, Episode):
                needs.add(f"episodes/{item.id}")
            elif isinstance(item, Version):
                needs.add(f"versions/{item.name}")
            elif isinstance(item, Path) and item.is_relative_to(workspace):
                return item.relative_to(workspace).as_posix()
            return None

    Pickler(file).dump(value)
    return file.getvalue(), needs


def _loads(data: bytes, workspace: Path) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, within: str) -> Path:
            return workspace / within

    return Unpickler(io.BytesIO(data)).load()
