"""Builds one of LeRobot's models, from nothing, from a checkpoint or from a version's files."""

import contextlib
import copy
import dataclasses
import io
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import draccus
import safetensors
import safetensors.torch
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class
from torch import Tensor, nn

from robot_cl.core import InputError, check_count, unknown_name
from robot_cl_policies.lerobot import files as model_files
from robot_cl_policies.lerobot.files import ADAPTER, WEIGHTS, Files
from robot_cl_policies.lerobot.processors import RUN_CODE, Processors, tokenizer_named

CONFIG = "config.json"
BACKBONE = "backbone"
"""The folder, among a model's files, of its tokenizer and its backbone's config."""


@dataclass
class Model:
    """A LeRobot policy in float32, with all that is needed to build it again offline."""

    policy: Any
    processors: Processors
    backbone_files: Files
    tokenizer: str | None
    """Its name on the Hub, or its folder."""

    def files(self, renames: Mapping[str, str] | None = None, device: str = "cpu") -> Files:
        return {
            CONFIG: model_files.as_json(draccus.encode(self.policy.config, PreTrainedConfig)),
            **self.processors.files(self.tokenizer, renames, device),
            **{f"{BACKBONE}/{name}": data for name, data in self.backbone_files.items()},
        }


def config_class(kind: str) -> Any:
    if kind not in (known := PreTrainedConfig.get_known_choices()):
        raise unknown_name("LeRobot policy type", str(kind), known)
    if kind in RUN_CODE:
        raise InputError(
            f"LeRobot's {kind} runs code that it finds beside a model's weights, so it is not "
            "opened here. Use smolvla, pi0, pi05, act or diffusion."
        )
    return known[kind]


def parse_config(fields: Mapping[str, Any]) -> Any:
    """Returns LeRobot's policy config, given the fields of a config.json."""
    kind = config_class(fields["type"])
    known = [field.name for field in dataclasses.fields(kind)]
    if unknown := fields.keys() - {"type", *known}:
        error = unknown_name(f"setting of {fields['type']}", min(unknown), known)
        raise InputError(f"{error} If a checkpoint has it, it was not written by LeRobot 0.6.1.")
    local = {"device": "cpu", "use_peft": False, "pretrained_path": None}
    with explained(f"These settings of {fields['type']} are wrong"):
        return draccus.decode(kind, {k: v for k, v in {**fields, **local}.items() if k != "type"})


def new(config: Any, encoder: str | None) -> Model:
    """Makes new weights, but for a pretrained backbone or `encoder`."""
    backbone = getattr(config, "vlm_model_name", None)
    folder = model_files.locate(backbone, config.load_vlm_weights) if backbone else None
    if folder is not None and config.load_vlm_weights:
        model_files.check_weights(folder, str(backbone))
    policy = _construct(config, folder)
    if encoder is not None:
        _load_encoder(policy, encoder)
    with explained(f"Cannot prepare {config.type}'s inputs"):
        processors = Processors.new(config)
    if (tokenizer := processors.tokenizer) and folder is None:
        folder = model_files.locate(tokenizer, weights=False)
    return Model(policy, processors, model_files.small_files(folder) if folder else {}, tokenizer)


def load(
    config: Any, files: Files, weights: Mapping[str, Tensor], vision_layers: int | None
) -> Model:
    tokenizer = tokenizer_named(files)
    backbone_files = model_files.under(BACKBONE, files)
    if not backbone_files and (name := getattr(config, "vlm_model_name", tokenizer)):
        backbone_files = model_files.small_files(model_files.locate(name, weights=False))
    if any(b'"auto_map"' in data for name, data in backbone_files.items() if "config" in name):
        raise InputError("This model's backbone names code of its own to run, so it is not opened.")
    with tempfile.TemporaryDirectory() as scratch, explained("Cannot open this model"):
        model_files.write(backbone_files, Path(scratch))
        processors = Processors.load(files, Path(scratch))
        policy = _construct(config, Path(scratch), empty=True)
    keep_vision_layers(policy, vision_layers)
    # Only for files that need it: it also overwrites the embeddings, which may have been trained.
    rename = getattr(policy, "_fix_pytorch_state_dict_keys", None)  # The pi0 family's.
    if rename and weights.keys() != policy.state_dict().keys():
        renamed = rename(dict(sorted(weights.items())), policy.config)
        weights = {"model." + key.removeprefix("model."): value for key, value in renamed.items()}
    _fill(policy, weights, may_have_more=vision_layers is not None)
    return Model(policy, processors, backbone_files, tokenizer)


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Returns a checkpoint's weights. An adapter's are those of the model that it adapts."""
    if not (folder / WEIGHTS).is_file():
        adapter = model_files.read_json(
            model_files.small_files(folder), "adapter_config.json", ["base_model_name_or_path"]
        )
        folder = model_files.checkpoint_folder(str(adapter["base_model_name_or_path"]))
    try:
        return safetensors.torch.load_file(folder / WEIGHTS)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is not a whole safetensors file ({error}). Copy it again; after "
            "`git clone`, run `git lfs pull`. A renamed pickle is never opened."
        ) from error


def merge_adapter(policy: Any, folder: Path) -> None:
    if (folder / ADAPTER).is_file() and not (folder / WEIGHTS).is_file():
        import peft

        trainable = {name: p.requires_grad for name, p in policy.named_parameters()}
        with explained(f"Cannot apply the adapter in {folder}"):
            adapted = peft.PeftModel.from_pretrained(policy, str(folder), torch_device="cpu")
            adapted.merge_and_unload()
        for name, parameter in policy.named_parameters():
            parameter.requires_grad_(trainable[name])


def keep_vision_layers(policy: Any, count: int | None) -> None:
    if count is not None:
        if policy.config.type != "smolvla":
            raise InputError("policy.vision_layers is only for SmolVLA.")
        encoder = policy.model.vlm_with_expert.get_vlm_model().vision_model.encoder
        check_count("policy.vision_layers", count, 1, len(encoder.layers))
        encoder.layers = encoder.layers[:count]


def resnets(policy: Any) -> list[nn.Module]:
    """Returns the image encoders of ACT and Diffusion Policy."""
    return [module for name, module in policy.named_modules() if name.endswith(".backbone")]


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turns the many errors by which LeRobot refuses bad settings into an `InputError`."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        AssertionError,
        ImportError,
        OSError,
        NotImplementedError,
        draccus.utils.DraccusException,
        safetensors.SafetensorError,
    ) as error:
        lines = [line.strip() for line in str(error).strip().splitlines()[:4]]
        raise InputError(f"{doing}: {' '.join(lines)[:600]}") from error


def _construct(config: Any, backbone: Path | None, empty: bool = False) -> Any:
    """Builds the policy. With `empty`, no weights are downloaded or initialised."""
    from transformers.initialization import no_init_weights

    local = copy.deepcopy(config)
    if hasattr(local, "vlm_model_name"):
        local.vlm_model_name = str(backbone)
    for key, nothing in (("load_vlm_weights", False), ("pretrained_backbone_weights", None)):
        if empty and hasattr(local, key):
            setattr(local, key, nothing)
    with (
        explained(f"Cannot build {config.type}"),
        _quiet(),
        no_init_weights() if empty else contextlib.nullcontext(),
    ):
        policy = get_policy_class(config.type)(local)
    for key in ("vlm_model_name", "load_vlm_weights"):
        if hasattr(config, key):
            setattr(local, key, getattr(config, key))
    # LeRobot loads backbones in bfloat16, which is slow on most CPUs and too coarse to train.
    return policy.float()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hides the progress bars and notices of building a model, which no user can act on."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _fill(policy: Any, weights: Mapping[str, Tensor], may_have_more: bool) -> None:
    own = policy.state_dict()
    # Of weights that are tied, a file holds only one.
    given = {own[key].data_ptr() for key in own.keys() & weights.keys()}
    problems = [
        f"{key} is missing"
        for key in own
        if key not in weights and own[key].data_ptr() not in given
    ]
    for key, value in weights.items():
        if key in own and own[key].shape != value.shape:
            problems.append(f"{key} is {tuple(value.shape)}, not {tuple(own[key].shape)}")
        elif key not in own and not (may_have_more and ".vision_model.encoder.layers." in key):
            problems.append(f"{key} is not in the model")
    if problems:
        raise InputError(
            f"{len(problems)} weights do not fit the model's settings. For example, {problems[0]}. "
            "Leave out policy= and any policy.config that changes a checkpoint's shape."
        )
    policy.load_state_dict(weights, strict=False)


def _load_encoder(policy: Any, source: str) -> None:
    import torchvision

    if not (encoders := resnets(policy)):
        raise InputError("policy.encoder is only for ACT and Diffusion Policy.")
    model_files.check_weights(folder := model_files.locate(source), source)
    with torch.random.fork_rng(devices=[]):
        resnet = getattr(torchvision.models, policy.config.vision_backbone)()
    try:
        resnet.load_state_dict(read_weights(folder))
        # Diffusion Policy numbers the stages that ACT names.
        either = resnet.state_dict() | nn.Sequential(*resnet.children()).state_dict()
        for encoder in encoders:
            encoder.load_state_dict({key: either[key] for key in encoder.state_dict()})
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"{source} is not a {policy.config.vision_backbone}. Set policy.encoder to one that "
            "is, or to null for new weights."
        ) from error
