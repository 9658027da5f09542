"""Puts procedural textures into a MuJoCo model."""

import mujoco
import numpy as np

from robot_cl.core import Floats
from robot_cl_sim.textures import draw_texture

# About one texel a pixel at 640x480: the table in the front camera, a thing in the wrist's.
_TABLE_PIXELS, _TABLE_TILE_M = 512, 0.4
_FACE_PIXELS = 128
_PATTERN_PIXELS = 64


def table_material(spec: mujoco.MjSpec, texture: str) -> str:
    """Returns the name of a material that repeats over a plane."""
    name = f"table/{texture}"
    material = _add(spec, name, draw_texture(texture, _TABLE_PIXELS), faces=1)
    # MuJoCo counts the repeats in two metres.
    material.texrepeat, material.texuniform = [2 / _TABLE_TILE_M] * 2, True
    return name


def thing_material(spec: mujoco.MjSpec, texture: str | None, flat: bool = False) -> str:
    """Returns the name of a material that covers each side of a thing once; "" for no texture.

    Args:
        flat: Only the top shows. Such a texture is cheaper to draw than one of six faces.
    """
    if texture is None:
        return ""
    name = f"{'flat' if flat else 'solid'}/{texture}"
    if spec.material(name) is None:
        _add(spec, name, draw_texture(texture, _FACE_PIXELS), faces=1 if flat else 6)
    return name


def pattern_name(index: int) -> str:
    return f"pattern/{index}"


def add_pattern(spec: mujoco.MjSpec, index: int) -> None:
    """Adds a grey material of checks, stripes or blotches, for an episode's colour to tint."""
    rng = np.random.default_rng(index)
    cells = 2 ** int(rng.integers(1, 5))
    rows, columns = np.indices((cells, cells))
    levels = [(rows + columns) % 2, rng.random(cells)[rows], rng.random((cells, cells))][index % 3]
    grey = 1 - rng.uniform(0.15, 0.5) * levels
    pixels = np.kron(grey, np.ones((_PATTERN_PIXELS // cells,) * 2))
    material = _add(spec, pattern_name(index), np.dstack([pixels] * 3), faces=1)
    material.texrepeat, material.texuniform = [8, 8], True


def _add(spec: mujoco.MjSpec, name: str, colours: Floats, faces: int) -> mujoco.MjsMaterial:
    """Adds a material that shows (side, side, 3) colours from 0 to 1 on each face."""
    kind = mujoco.mjtTexture.mjTEXTURE_2D if faces == 1 else mujoco.mjtTexture.mjTEXTURE_CUBE
    side = len(colours)
    added = spec.add_texture(name=name, type=kind, width=side, height=faces * side, nchannel=3)
    added.data = (255 * colours).astype(np.uint8).tobytes() * faces
    material = spec.add_material(name=name)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return material
