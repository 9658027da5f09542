"""Episodes on disk, as a zarr v3 hierarchy."""

from robot_cl.store.episode import Episode, Labels, Origin
from robot_cl.store.episode_store import EpisodeStore
from robot_cl.store.writer import EpisodeWriter

__all__ = ["Episode", "EpisodeStore", "EpisodeWriter", "Labels", "Origin"]
