"""Turns any instruction into a vector, with no vocabulary to outgrow."""

import functools
import hashlib
import itertools
import re
import unicodedata

import numpy as np

from robot_cl.core import Floats

CODE_SIZE = 128


@functools.lru_cache(maxsize=4096)
def encode(instruction: str) -> Floats:
    """Sums a fixed pseudo-random ±1 code for each word and each pair of neighbouring words.

    Such codes are nearly orthogonal, so a word first met in a later task is as distinct as any
    other. The pairs tell "red on blue" from "blue on red". Case and punctuation are ignored.
    Saved policies depend on these exact values.
    """
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", instruction).casefold())
    tokens = [*words, *map(" ".join, itertools.pairwise(words))] or [instruction]
    digests = b"".join(hashlib.shake_128(token.encode()).digest(CODE_SIZE // 8) for token in tokens)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(len(tokens), CODE_SIZE)
    code: Floats = ((2.0 * bits - 1).sum(axis=0) / len(tokens) ** 0.5).astype(np.float32)
    return code
