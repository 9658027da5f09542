"""Puts procedural textures into a MuJoCo model."""

import mujoco
import numpy as np

from robot_cl_sim.textures import draw_texture

# About one texel a pixel at 640x480: the table in the front camera, a thing in the wrist's.
_TABLE_PIXELS, _TABLE_TILE_M = 512, 0.4
_FACE_PIXELS = 128


def table_material(spec: mujoco.MjSpec, texture: str) -> str:
    """Returns the name of a material that repeats over a plane."""
    name = f"table/{texture}"
    material = _add(spec, name, texture, _TABLE_PIXELS, faces=1)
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
        _add(spec, name, texture, _FACE_PIXELS, faces=1 if flat else 6)
    return name


def _add(
    spec: mujoco.MjSpec, name: str, texture: str, pixels: int, faces: int
) -> mujoco.MjsMaterial:
    kind = mujoco.mjtTexture.mjTEXTURE_2D if faces == 1 else mujoco.mjtTexture.mjTEXTURE_CUBE
    added = spec.add_texture(name=name, type=kind, width=pixels, height=faces * pixels, nchannel=3)
    added.data = (255 * draw_texture(texture, pixels)).astype(np.uint8).tobytes() * faces
    material = spec.add_material(name=name)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return material
