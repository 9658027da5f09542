"""Deletes episodes for good, and remembers which.

One rename both removes an episode and records its purge, so no crash can part the two. The marker
that takes the renamed folder's place is made only once that is empty, as the disk may be full.
"""

import contextlib
import shutil
from pathlib import Path

from robot_cl.store.files import make_folder, names_in, publish, sync

_SUFFIX = ".purged"


class Purges:
    def __init__(self, markers: Path, episodes: Path) -> None:
        self._markers, self._episodes = markers, episodes

    def ids(self) -> set[str]:
        return {*self._unfinished(), *names_in(self._markers)}

    def delete(self, episode_id: str) -> None:
        publish(self._episodes / episode_id, self._renamed(episode_id))
        self._finish(episode_id)

    def finish(self) -> None:
        """Frees the space of purges that were cut short."""
        for episode_id in self._unfinished():
            self._finish(episode_id)

    def forget(self, episode_id: str) -> None:
        """Notes that an episode was brought back on purpose."""
        shutil.rmtree(self._renamed(episode_id), ignore_errors=True)
        (self._markers / episode_id).unlink(missing_ok=True)

    def _finish(self, episode_id: str) -> None:
        folder = self._renamed(episode_id)
        with contextlib.suppress(FileNotFoundError):  # Another process may be finishing it too.
            for path in folder.iterdir():
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            make_folder(self._markers)
            (self._markers / episode_id).touch()
            sync(self._markers)
            folder.rmdir()

    def _renamed(self, episode_id: str) -> Path:
        return self._episodes / f".{episode_id}{_SUFFIX}"

    def _unfinished(self) -> list[str]:
        return [path.name[1 : -len(_SUFFIX)] for path in self._episodes.glob(f".*{_SUFFIX}")]
