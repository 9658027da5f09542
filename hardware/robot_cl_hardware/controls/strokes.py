"""Finds key presses in a terminal's input, which reports repeats but no releases."""

import collections
import math
import re

HOLD_S = 0.12
"""A key counts as down for this long after its last byte. Keyboards repeat every 30 to 90 ms."""
_FIRST_REPEAT_S = 0.75
"""A held key starts to repeat within this time: X11 waits 0.66 s, and most others 0.5 s."""
_RELEASED_S = 0.3

_TOKEN = re.compile(rb"\x1b\[[ -?]*[@-~]?|\x1bO.?|\x1b[^\x1b]?|[\xd0\xd1][\x80-\xbf]|.", re.DOTALL)
_UNFINISHED = re.compile(rb"\x1b(\[[ -?]*|O)?\Z")
_ARROWS = {b"A": "up", b"B": "down", b"C": "right", b"D": "left"}
_NAMES = {b"\x1b": "escape", b"\n": "enter", b"\r": "enter", b" ": "space"} | {
    start + letter: name for start in (b"\x1b[", b"\x1bO") for letter, name in _ARROWS.items()
}
_CYRILLIC = str.maketrans("йцукенгшщзфыівапролдячсмить", "qwertyuiopassdfghjklzxcvbnm")
"""Maps Russian and Ukrainian letters to the US keys in their places. Terminals send letters."""


def unfinished(data: bytes) -> bool:
    """Whether it ends in what is either Escape or the start of an arrow key."""
    return _UNFINISHED.search(data) is not None


class Strokes:
    """Tracks the held and the struck keys. One thread may feed it while another reads it."""

    def __init__(self) -> None:
        self._struck = collections.deque[str](maxlen=64)
        self._key = ""
        """A terminal repeats only the last key that went down."""
        self._seen_at = self._struck_at = -math.inf

    def feed(self, data: bytes, now: float) -> None:
        for token in _TOKEN.findall(data):
            key = _NAMES.get(token, token.decode(errors="replace").lower().translate(_CYRILLIC))
            may_repeat = (
                now - self._struck_at < _FIRST_REPEAT_S or now - self._seen_at < _RELEASED_S
            )
            if key != self._key or not may_repeat:
                self._struck.append(key)
                self._struck_at = now
            self._key, self._seen_at = key, now

    def held(self, now: float) -> set[str]:
        return {self._key} if now - self._seen_at < HOLD_S else set()

    def struck(self) -> list[str]:
        return [self._struck.popleft() for _ in range(len(self._struck))]
