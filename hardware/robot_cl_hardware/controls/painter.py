"""Lays a panel out in a window."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from robot_cl.core import Image
from robot_cl_hardware.controls.panel import Panel

_BACKGROUND, _DIM, _BRIGHT, _ACCENT = "#16181d", "#9aa3b2", "#f2f4f8", "#7cd4fd"
_MARGIN = 12
_TEXT_HEIGHT = 140
"""Kept free even when there is less to say, so that the picture does not change size."""
_SIDE_SHARE = 0.24


class Painter:
    """The first picture is large, with the rest beside it and the text below."""

    def __init__(self, pygame: Any) -> None:
        pygame.font.init()
        self._pygame = pygame
        self._small, self._large = pygame.font.Font(None, 22), pygame.font.Font(None, 30)
        self._flowed = functools.lru_cache(maxsize=16)(self._flow)

    def paint(self, surface: Any, panel: Panel) -> None:
        surface.fill(_BACKGROUND)
        area = surface.get_rect().inflate(-2 * _MARGIN, -2 * _MARGIN)
        blocks = [
            self._flowed(tuple(items), gap, font, color, max(area.width, 1))
            for items, gap, font, color in (
                (panel.timed_heading().split(), 5, self._small, _DIM),
                (panel.prompt.split(), 7, self._large, _BRIGHT),
                (panel.buttons, 24, self._small, _ACCENT),
                (panel.motions, 24, self._small, _DIM),
            )
        ]
        area.height -= max(_TEXT_HEIGHT, sum(block.get_height() + 6 for block in blocks))
        top = max(area.bottom, 0) + _MARGIN
        for block in blocks:
            top = surface.blit(block, (area.left, top)).bottom + 6
        pictures = [image for image in (panel.view, *panel.cameras) if image is not None]
        if len(pictures) > 1:
            side = area.copy()
            side.width, side.height = area.width * _SIDE_SHARE, area.height // (len(pictures) - 1)
            side.right = area.right
            area.width -= side.width + _MARGIN
            for i, picture in enumerate(pictures[1:]):
                self._fit(surface, picture, side.move(0, i * side.height).inflate(0, -4))
        if pictures:
            self._fit(surface, pictures[0], area)

    def _fit(self, surface: Any, image: Image, area: Any) -> None:
        pygame = self._pygame
        source = pygame.image.frombuffer(np.ascontiguousarray(image), image.shape[1::-1], "RGB")
        if min(area.size) > 0:
            place = source.get_rect().fit(area)
            surface.blit(pygame.transform.smoothscale(source.convert(), place.size), place)

    def _flow(self, items: Sequence[str], gap: int, font: Any, color: str, width: int) -> Any:
        """Returns a surface with the items in rows, `gap` pixels apart."""
        placed, x, y = [], 0, 0
        for item in items:
            if not font.size(item)[0]:  # SDL refuses to draw a lone combining mark.
                continue
            text = font.render(item, True, color, _BACKGROUND)
            if x and x + text.get_width() > width:
                x, y = 0, y + font.get_linesize() + 2
            placed.append((text, (x, y)))
            x += text.get_width() + gap
        block = self._pygame.Surface((width, y + font.get_linesize() + 2))
        block.fill(_BACKGROUND)
        block.blits(placed)
        return block
