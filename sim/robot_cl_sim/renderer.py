"""Draws all of a robot's cameras into one buffer, which is read back once."""

import copy
import functools
import importlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal

import mujoco
import numpy as np

from robot_cl.core import Camera, Image
from robot_cl_sim import gl
from robot_cl_sim.daylight import Lighting
from robot_cl_sim.scene import ARM, LAMP, TABLE

Shadows = bool | Literal["fast"]

_FLAGS = mujoco.mjtRndFlag
_OFFSCREEN = int(mujoco.mjtFramebuffer.mjFB_OFFSCREEN)
_EVERYTHING = int(mujoco.mjtCatBit.mjCAT_ALL)
_PLACING = (
    mujoco.mj_kinematics,
    mujoco.mj_comPos,
    mujoco.mj_camlight,
    mujoco.mj_flex,
    mujoco.mj_tendon,
)
"""The stages of `mj_fwdPosition` that a picture depends on."""
_FAST_SHADOW_PIXELS = 1024
_FAST_SHADOW_CENTRE = np.array([0.12, 0, 0])
_FAST_SHADOW_REACH_M = 0.5


class Canvas:
    """An offscreen buffer, and the scene that is drawn into it.

    Args:
        shadows: True also turns on anti-aliasing. "fast" is for our own scenes: only the lamp
            casts them, only around the arm, and textures are filtered less.
    """

    def __init__(
        self, model: mujoco.MjModel, width: int, height: int, shadows: Shadows, sites: bool
    ) -> None:
        gl.make_current()
        model = self._model = copy.copy(model)
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        model.vis.quality.offsamples = 4 if shadows else 0
        model.vis.quality.shadowsize = 2048 if shadows else 0
        model.vis.map.shadowclip = 1.0  # Beyond this, in metres, the table is speckled.
        self._fast = shadows == "fast"
        if self._fast:
            model.vis.quality.offsamples, model.vis.quality.shadowsize = 0, _FAST_SHADOW_PIXELS
            model.vis.map.shadowclip = _FAST_SHADOW_REACH_M
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        if self._fast:
            _filter_bilinearly(model, self._context)

        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 100)
        for flag in (_FLAGS.mjRND_REFLECTION, _FLAGS.mjRND_SKYBOX, _FLAGS.mjRND_HAZE):
            self._scene.flags[flag] = False
        self._scene.flags[_FLAGS.mjRND_SHADOW] = bool(shadows)
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] *= sites
        self._whole = mujoco.MjrRect(0, 0, width, height)
        self._pixels = np.empty((height, width, 3), np.uint8)

    def _bind(self) -> None:
        """Comes before each drawing, because another canvas may have bound its own buffer since."""
        gl.make_current()
        mujoco.mjr_setBuffer(_OFFSCREEN, self._context)

    def _look(self, model: mujoco.MjModel, data: mujoco.MjData, view: mujoco.MjvCamera) -> None:
        mujoco.mjv_updateScene(model, data, self._options, None, view, _EVERYTHING, self._scene)


class Renderer(Canvas):
    """Renders any copy of one model. `prefix` begins the cameras' names in the model."""

    def __init__(
        self,
        model: mujoco.MjModel,
        cameras: tuple[Camera, ...],
        shadows: Shadows,
        prefix: str = ARM,
        sites: bool = False,
    ) -> None:
        height, width = cameras[0].height, cameras[0].width
        super().__init__(model, width, height * len(cameras), shadows, sites)
        self._views = {
            camera.name: (
                _fixed_view(model, prefix + camera.name),
                mujoco.MjrRect(0, i * height, width, height),
            )
            for i, camera in enumerate(cameras)
        }
        # OpenGL's first row is the bottom one.
        upright = self._pixels.reshape(len(cameras), height, width, 3)[:, ::-1]
        self._images = dict(zip(self._views, upright, strict=True))

    def render(
        self, model: mujoco.MjModel, data: mujoco.MjData, lighting: Lighting | None = None
    ) -> dict[str, Image]:
        self._bind()
        for view, viewport in self._views.values():
            self._look(model, data, view)
            if lighting is not None:
                self._light(lighting)
            if self._fast:
                self._narrow_shadows()
            mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(self._pixels, None, self._whole, self._context)
        return {name: image.copy() for name, image in self._images.items()}

    def render_when_read(
        self, model: mujoco.MjModel, data: mujoco.MjData, lighting: Lighting | None = None
    ) -> Mapping[str, Image]:
        """Returns the images of this moment, drawn when first read. Read them on this thread."""
        pose = data.qpos.copy(), data.mocap_pos.copy(), data.mocap_quat.copy()

        def draw() -> dict[str, Image]:
            then = self._spare
            then.qpos[:], then.mocap_pos[:], then.mocap_quat[:] = pose
            for place in _PLACING:
                place(model, then)
            return self.render(model, then, lighting)

        return _Deferred(self._views, draw)

    def _light(self, lighting: Lighting) -> None:
        """Changes the scene and not the model, which images yet to be drawn still need."""
        for light in self._scene.lights[: self._scene.nlight]:
            if light.headlight:
                light.ambient[:] *= lighting.ambient
                light.diffuse[:] *= lighting.ambient
            elif light.id == self._model.light(LAMP).id:
                light.diffuse[:] *= lighting.lamp
                light.dir[:] = lighting.direction

    def _narrow_shadows(self) -> None:
        for light in self._scene.lights[: self._scene.nlight]:
            light.castshadow = light.id == self._model.light(LAMP).id
            if light.castshadow:  # Its position only centres the shadow map.
                light.pos[:] = _FAST_SHADOW_CENTRE - 1.5 * light.dir
        # Decoration casts no shadow. The table would fill the whole map, and speckle beyond it.
        table = int(mujoco.mjtObj.mjOBJ_GEOM), self._model.geom(TABLE).id
        drawn = next(geom for geom in self._scene.geoms if (geom.objtype, geom.objid) == table)
        drawn.category = mujoco.mjtCatBit.mjCAT_DECOR

    @functools.cached_property
    def _spare(self) -> mujoco.MjData:
        return mujoco.MjData(self._model)


class _Deferred(Mapping[str, Image]):
    def __init__(self, names: Collection[str], draw: Callable[[], dict[str, Image]]) -> None:
        self._names, self._draw = names, draw

    @functools.cached_property
    def _images(self) -> dict[str, Image]:
        return self._draw()

    def __getitem__(self, name: str) -> Image:
        return self._images[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Image]]]:
        """A copy, or one sent to another process, is a plain dict."""
        return dict, (self._images,)


shared_renderer = functools.lru_cache(maxsize=16)(Renderer)
"""One renderer for all the robots of a batch: making one costs more than an episode."""


def _filter_bilinearly(model: mujoco.MjModel, context: mujoco.MjrContext) -> None:
    """MuJoCo blends two sizes of each texture, which doubles the texels that a pixel reads."""
    opengl = importlib.import_module("OpenGL.GL")
    for kind, texture in zip(model.tex_type, context.texture, strict=False):
        flat = kind == mujoco.mjtTexture.mjTEXTURE_2D
        target = opengl.GL_TEXTURE_2D if flat else opengl.GL_TEXTURE_CUBE_MAP
        opengl.glBindTexture(target, int(texture))
        opengl.glTexParameteri(
            target, opengl.GL_TEXTURE_MIN_FILTER, opengl.GL_LINEAR_MIPMAP_NEAREST
        )
        opengl.glBindTexture(target, 0)


def _fixed_view(model: mujoco.MjModel, camera: str) -> mujoco.MjvCamera:
    view = mujoco.MjvCamera()
    view.type = mujoco.mjtCamera.mjCAMERA_FIXED
    view.fixedcamid = model.camera(camera).id
    return view
