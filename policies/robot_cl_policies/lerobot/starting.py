"""Makes a first version's model for a robot, from a checkpoint or from new weights."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from lerobot.configs import FeatureType, PolicyFeature

from robot_cl.core import Camera, InputError, Spec
from robot_cl.core.settings import between, checked
from robot_cl_policies.lerobot import conventions
from robot_cl_policies.lerobot import files as model_files
from robot_cl_policies.lerobot import model as models
from robot_cl_policies.lerobot.model import CONFIG, Model
from robot_cl_policies.lerobot.processors import ACTION, STATE
from robot_cl_policies.lerobot.wiring import IMAGES, Wiring, check_units, own_wiring, seen_by, wired

NOTES = "robot_cl.json"
"""The file for what a LeRobot checkpoint lacks: its wiring, timing and vision layers."""
NOTES_VERSION = 1

_OWN_RESIZING = ("resize_imgs_with_padding", "image_resolution", "resize_shape")
_MASKS_CAMERAS = ("smolvla", "pi0", "pi05")


@checked("policy")
@dataclass(frozen=True)
class Settings:
    """The settings of a `LeRobotPolicy`. The config policy/lerobot.yaml describes them."""

    type: str | None = None
    checkpoint: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    cameras: Mapping[str, str] | None = None
    joints: list[str] | None = None
    units: str | list[str] | None = None
    rate_hz: Annotated[float, between(0.01, 10_000)] | None = None
    encoder: str | None = None
    vision_layers: int | None = None
    image_size: Annotated[int, between(32, 4096)] | None = None
    relative_actions: bool = False
    horizon_s: Annotated[float, between(0.001, 30)] | None = None
    replan_s: Annotated[float, between(0.001, 30)] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.config, Mapping):
            raise InputError("policy.config is a group of keys, as in +policy.config.dropout=0.")


@dataclass(frozen=True)
class Start:
    model: Model
    wiring: Wiring
    sizes: dict[str, tuple[int, int]]
    """The height and width at which each camera's images are given to the model."""
    vision_layers: int | None
    replan_s: float | None
    source_digest: str | None = None


def start(spec: Spec, settings: Settings) -> Start:
    check_units(spec)
    if settings.checkpoint is not None:
        return _from_checkpoint(spec, settings, str(settings.checkpoint))
    if settings.type is None:
        raise InputError("Give checkpoint=, or name one of LeRobot's policies with policy.type=.")
    _refuse_wiring(settings)
    fields = {"type": settings.type, **settings.config}
    defaults = models.config_class(settings.type)
    if hasattr(defaults, "pretrained_backbone_weights"):
        fields.setdefault("pretrained_backbone_weights", None)  # torchvision's are a pickle.
    for key, count in (
        ("max_state_dim", len(spec.joints)),
        ("max_action_dim", len(spec.action_names)),
    ):
        if hasattr(defaults, key):  # With new weights, padding would only add noise.
            fields.setdefault(key, count)
    config = models.parse_config(_with_horizon(fields, spec, settings))
    sizes = _adapt(config, spec, settings)
    model = models.new(config, settings.encoder)
    models.keep_vision_layers(model.policy, settings.vision_layers)
    _make_relative(model, spec, settings)
    return Start(model, own_wiring(spec), sizes, settings.vision_layers, settings.replan_s)


def read_notes(files: Mapping[str, bytes]) -> dict[str, Any]:
    notes = model_files.read_json(files, NOTES, ["format_version", "wiring", "rate_hz"])
    if notes["format_version"] > NOTES_VERSION:
        raise InputError(f"A newer robot-cl wrote this model's {NOTES}. Upgrade robot-cl.")
    return notes


def _from_checkpoint(spec: Spec, settings: Settings, source: str) -> Start:
    folder = model_files.checkpoint_folder(source)
    files = model_files.small_files(folder)
    fields = model_files.read_json(files, CONFIG, ["type"])
    if settings.type not in (None, fields["type"]):
        raise InputError(
            f"{source} is a {fields['type']} checkpoint, not {settings.type}. Leave policy= out."
        )
    notes = read_notes(files) if NOTES in files else {}
    if (rate_hz := notes.get("rate_hz") or settings.rate_hz) is not None:
        conventions.check_rate(source, rate_hz, spec)
    if (folder / models.BACKBONE).is_dir():
        held = model_files.small_files(folder / models.BACKBONE)
        files |= {f"{models.BACKBONE}/{name}": data for name, data in held.items()}
    config = models.parse_config(_with_horizon(fields | dict(settings.config), spec, settings))
    vision_layers = settings.vision_layers or notes.get("vision_layers")
    replan_s = settings.replan_s or notes.get("replan_s")
    model = models.load(config, files, models.read_weights(folder), vision_layers)
    models.merge_adapter(model.policy, folder)
    config = model.policy.config

    digest = hashlib.sha256(repr(sorted(files.items())).encode())
    for tensor in model.policy.state_dict().values():
        digest.update(tensor.contiguous().numpy())

    if not model.processors.is_fitted:
        # A base model, made for no robot in particular.
        _refuse_wiring(settings)
        _check_capacity(config, spec)
        sizes = _adapt(config, spec, settings)
        _make_relative(model, spec, settings)
        return Start(model, own_wiring(spec), sizes, vision_layers, replan_s, digest.hexdigest())

    becomes_relative = settings.relative_actions and not model.processors.is_relative
    if vision_layers != notes.get("vision_layers") or becomes_relative:
        raise InputError(
            "policy.vision_layers and policy.relative_actions would change what this trained "
            "checkpoint does. Leave them out, and policy= too."
        )
    renamed = {key: name.removeprefix(IMAGES) for name, key in model.processors.renames.items()}
    stored = Wiring(**notes["wiring"]) if notes else Wiring(renamed, {}, {})
    wiring = _wire(spec, settings, model, stored)
    cameras, sizes = {camera.name: camera for camera in spec.cameras}, {}
    for key, name in wiring.cameras.items():
        noted = notes.get("sizes", {}).get(stored.cameras.get(key))
        sizes[name] = _size_for(config, key, cameras[name], noted, settings)
    if rate_hz is None:
        conventions.check_rate(source, conventions.rate_of_data_set(files), spec)
    if not notes and settings.units is None:
        conventions.check_units_are_evident(source, seen_by(spec, wiring))
    return Start(model, wiring, sizes, vision_layers, replan_s, digest.hexdigest())


def _wire(spec: Spec, settings: Settings, model: Model, stored: Wiring) -> Wiring:
    config = model.policy.config
    others = [key for key in config.input_features if key not in (STATE, *config.image_features)]
    if others:
        raise InputError(
            f"The checkpoint also reads {', '.join(others)}. A policy here sees only cameras, "
            "joints and the instruction."
        )
    statistics = model.processors.statistics
    # The statistics give the sizes, as a fine-tuned model's config keeps its base's padded ones.
    joints, actions = (
        max(value.shape[-1] for name, value in statistics[key].items() if name != "count")
        for key in (STATE, ACTION)
    )
    keys = [key for key in config.image_features if "empty_camera" not in key]
    given = settings.cameras, settings.joints, settings.units
    return wired(spec, keys, (joints, actions), config.type in _MASKS_CAMERAS, stored, *given)


def _size_for(
    config: Any, key: str, camera: Camera, noted: list[int] | None, settings: Settings
) -> tuple[int, int]:
    if noted is None and any(getattr(config, name, None) for name in _OWN_RESIZING):
        return _shrunk(camera, settings.image_size)
    height, width = noted or config.image_features[key].shape[1:]
    if not math.isclose(width / height, camera.width / camera.height, rel_tol=0.02):
        raise InputError(
            f"The checkpoint's {key} is {width}x{height}, another shape than the episodes' "
            f"{camera.name} at {camera.width}x{camera.height}. Check policy.cameras."
        )
    return height, width


def _adapt(config: Any, spec: Spec, settings: Settings) -> dict[str, tuple[int, int]]:
    """Gives a config the robot's own features, and returns each camera's size."""
    sizes = {camera.name: _shrunk(camera, settings.image_size) for camera in spec.cameras}
    config.input_features = {
        STATE: PolicyFeature(FeatureType.STATE, (len(spec.joints),)),
        **{
            IMAGES + name: PolicyFeature(FeatureType.VISUAL, (3, *size))
            for name, size in sizes.items()
        },
    }
    config.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (len(spec.action_names),))}
    return sizes


def _shrunk(camera: Camera, longest: int | None) -> tuple[int, int]:
    scale = min(1.0, (longest or math.inf) / max(camera.height, camera.width))
    return round(camera.height * scale), round(camera.width * scale)


def _with_horizon(fields: Mapping[str, Any], spec: Spec, settings: Settings) -> dict[str, Any]:
    """Turns `horizon_s` into LeRobot's counts of steps."""
    if settings.horizon_s is None:
        return dict(fields)
    steps = max(1, round(settings.horizon_s * spec.rate_hz))
    if fields["type"] != "diffusion":
        return {**fields, "chunk_size": steps, "n_action_steps": steps}
    # Its window begins in the past, and is halved once for each stage of its U-Net.
    defaults = models.config_class("diffusion")
    past = fields.get("n_obs_steps", defaults.n_obs_steps) - 1
    multiple = 2 ** len(fields.get("down_dims", defaults.down_dims))
    return {**fields, "horizon": -(-(steps + past) // multiple) * multiple, "n_action_steps": steps}


def _make_relative(model: Model, spec: Spec, settings: Settings) -> None:
    """Turns relative actions on if they are wanted, and each action is its joint's position."""
    assert spec.action is not None
    actions = [(value.name, value.unit) for value in spec.action.dimensions]
    mirrored = actions == [(joint.name, joint.unit) for joint in spec.joints]
    if settings.relative_actions and mirrored and spec.action.mode == "absolute":
        if model.policy.config.n_obs_steps > 1:
            raise InputError("policy.relative_actions needs +policy.config.n_obs_steps=1.")
        model.processors.make_relative(spec.action_names)


def _check_capacity(config: Any, spec: Spec) -> None:
    for kind, key, count, feature in (
        ("joints", "max_state_dim", len(spec.joints), config.robot_state_feature),
        ("action values", "max_action_dim", len(spec.action_names), config.action_feature),
    ):
        capacity = getattr(config, key, None)
        exact = feature.shape[0] if feature else 0
        fits = count <= capacity if capacity else count == exact
        if not fits:
            raise InputError(
                f"The checkpoint has room for {capacity or exact} {kind}, but the episodes have "
                f"{count}."
            )


def _refuse_wiring(settings: Settings) -> None:
    for key in ("cameras", "joints", "units"):
        if getattr(settings, key) is not None:
            raise InputError(
                f"policy.{key} fits a robot to a checkpoint that was trained on one. This start "
                "takes the episodes' own names and units, so leave it out."
            )
