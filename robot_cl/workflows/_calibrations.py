"""Notices when an arm's numbers have changed their meaning."""

import logging
from pathlib import Path

from robot_cl.store import EpisodeStore, Origin

_log = logging.getLogger(__name__)
_compared: set[tuple[Path, str]] = set()


def warn_if_recalibrated(store: EpisodeStore, origin: Origin) -> None:
    """Compares with the newest demonstration that has a calibration, once in a process."""
    if (key := (store.path, repr(origin.calibration))) in _compared:
        return
    _compared.add(key)
    shown = [e for e in store.episodes() if e.imitable and e.origin.calibration]
    then, now = (shown[-1].origin.calibration or {}) if shown else {}, origin.calibration or {}
    if changed := [name for name in now if then.get(name, now[name]) != now[name]]:
        _log.warning(
            "The calibration of %s has changed since the demonstration %s, so equal numbers may be "
            "other angles. Check the arm with `robot-cl setup`.",
            ", ".join(changed),
            shown[-1].id,
        )
