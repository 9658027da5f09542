"""Takes a Gymnasium observation apart into images and numbers."""

import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from robot_cl.core import Floats, Image, InputError, unknown_name

_CHANNELS = (1, 3, 4)
_BARE = "observation"
"""The key of an observation that has no parts."""


@dataclass(frozen=True)
class Leaf:
    """One array of an observation."""

    path: tuple[str | int, ...]
    space: Any

    @property
    def key(self) -> str:
        return "/".join(map(str, self.path)) or _BARE

    @property
    def is_picture(self) -> bool:
        """Whether it is a grid of pixels of any kind, as a depth map or a stack of frames is."""
        if not isinstance(self.space, spaces.Box) or len(self.space.shape) < 2:
            return False
        # A small table of floats is more likely a state, with a row for each object.
        is_table = len(self.space.shape) == 2 and self.space.dtype != np.uint8
        return sorted(self.space.shape)[-2] >= (32 if is_table else 8)

    @property
    def is_image(self) -> bool:
        """Whether it is one picture in colour or grey: bytes, or colours from 0 to 1."""
        if not self.is_picture or len(shape := self.space.shape) > 3:
            return False
        channels = 1 if len(shape) == 2 else shape[0 if self._channels_first else 2]
        if self.space.dtype == np.uint8:
            return channels in _CHANNELS
        return bool(channels == 3 and self.space.low.min() == 0 and self.space.high.max() == 1)

    @property
    def size(self) -> tuple[int, int]:
        """An image's height and width."""
        height, width = self.space.shape[1:] if self._channels_first else self.space.shape[:2]
        return height, width

    def image(self, observation: Any) -> Image:
        """Returns a copy, as an environment may draw into the same array again."""
        pixels = np.atleast_3d(self._value(observation))
        if self._channels_first:
            pixels = pixels.transpose(1, 2, 0)
        if self.space.dtype != np.uint8:
            pixels = np.rint(255 * pixels.clip(0, 1))
        rgb = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]
        return np.array(rgb, np.uint8, order="C")

    def numbers(self, observation: Any) -> Floats:
        return np.asarray(spaces.flatten(self.space, self._value(observation)), float)

    @property
    def _channels_first(self) -> bool:
        return len(self.space.shape) == 3 and self.space.shape[2] not in _CHANNELS

    def _value(self, observation: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, observation)


def leaves(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[Leaf]:
    """Yields the arrays of an observation space, in the order in which Gymnasium flattens them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from leaves(part, (*path, key))
    else:
        yield Leaf(path, space)


def images_by_name(space: Any) -> dict[str, Leaf]:
    """Names each image by its last key, as LeRobot does, or by all keys if that is ambiguous."""
    found = [leaf for leaf in leaves(space) if leaf.is_image]
    lasts = Counter(leaf.path[-1:] for leaf in found)

    def name(leaf: Leaf) -> str:
        keys = leaf.path[-1:] if lasts[leaf.path[-1:]] == 1 else leaf.path
        return "_".join(map(str, keys)).replace("/", "_") or "image"

    return {name(leaf): leaf for leaf in found}


class Joints:
    """The numbers of an observation that a policy sees.

    Args:
        chosen: Keys, and indices into the whole flattened observation. None: all but the pictures.
    """

    def __init__(self, space: Any, chosen: Sequence[int | str] | None) -> None:
        self._leaves: list[Leaf] = []
        columns: dict[str, range] = {}
        column_at: dict[int, int] = {}
        size = 0
        for leaf in leaves(space):
            width = spaces.flatdim(leaf.space)
            if not leaf.is_picture:
                self._leaves.append(leaf)
                columns[leaf.key] = range(len(column_at), len(column_at) + width)
                column_at |= dict(enumerate(columns[leaf.key], size))
            size += width

        self._columns: list[int] = []
        self.names: list[str] = []
        for each in columns if chosen is None else chosen:
            if isinstance(each, str):
                if each not in columns:
                    raise unknown_name("key for robot.joints", each, columns)
                self._columns += columns[each]
                self.names += [f"state_{column}" for column in columns[each]]
                continue
            if type(each) is not int or not 0 <= each < size:
                raise InputError(
                    f"Each of robot.joints must be a key, or an index from 0 to {size - 1:,}, "
                    f"not {each!r}."
                )
            if each not in column_at:
                raise InputError(
                    f"Value {each} of the observation is a pixel, so it cannot be a joint. Give "
                    f"robot.joints keys instead, of: {', '.join(columns) or 'none'}."
                )
            self._columns.append(column_at[each])
            self.names.append(f"state_{each}")

    def read(self, observation: Any) -> Floats:
        numbers = [leaf.numbers(observation) for leaf in self._leaves]
        flat: Floats = np.concatenate([np.zeros(0), *numbers])
        return flat[self._columns]
