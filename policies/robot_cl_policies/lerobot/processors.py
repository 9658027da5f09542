"""LeRobot's own pre- and post-processing, built from files and stored as files."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from lerobot import processor
from lerobot.policies.factory import make_pre_post_processors
from torch import Tensor

from robot_cl.core import GRIPPERS, InputError
from robot_cl_policies.lerobot import files as model_files
from robot_cl_policies.lerobot.files import Files

STATE, ACTION = "observation.state", "action"
RUN_CODE = ("evo1", "gaussian_actor", "groot", "pi0_fast", "wall_x")
"""The policies that LeRobot builds with `trust_remote_code`."""

_NAMES = ("policy_preprocessor", "policy_postprocessor")
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}

Statistics = dict[str, dict[str, Tensor]]


class Processors:
    """A model's two pipelines. They stay on the CPU until `to` is called, and rename nothing."""

    def __init__(self, before: Any, after: Any) -> None:
        self.before, self.after = before, after
        self.renames: dict[str, str] = {}
        """What the checkpoint's pipeline renamed."""
        for step in self._steps(processor.RenameObservationsProcessorStep):
            self.renames, step.rename_map = self.renames | step.rename_map, {}
        self._relative = next(iter(self._steps(processor.RelativeActionsProcessorStep)), None)
        for step in self._steps(processor.AbsoluteActionsProcessorStep):
            step.relative_step = self._relative

    @classmethod
    def new(cls, config: Any) -> "Processors":
        return cls(*make_pre_post_processors(config))

    @classmethod
    def load(cls, files: Files, tokenizer: Path | None) -> "Processors":
        pipelines = []
        for name in _NAMES:
            config, state = _config(files, name), {}
            for step in config["steps"]:
                if step["registry_name"] == "device_processor":
                    step["config"].update(device="cpu", float_dtype=None)
                if step["registry_name"] == "tokenizer_processor":
                    step["config"]["tokenizer_name"] = str(tokenizer)
                if (file := step.get("state_file")) is not None:
                    if file not in files:
                        raise InputError(f"The checkpoint has no {file}. Copy its whole folder.")
                    state[file.removesuffix(".safetensors")] = safetensors.torch.load(files[file])
            ends = {}
            if name == _NAMES[1]:
                ends = {
                    "to_transition": processor.policy_action_to_transition,
                    "to_output": processor.transition_to_policy_action,
                }
            pipelines.append(
                processor.PolicyProcessorPipeline.from_config(config, state_dict=state, **ends)
            )
        return cls(*pipelines)

    def files(self, tokenizer: str | None, renames: Mapping[str, str] | None, device: str) -> Files:
        """Returns the pipelines as files. They put inputs on `device`, and actions on the CPU."""
        files = {}
        for name, pipeline in zip(_NAMES, (self.before, self.after), strict=True):
            config = pipeline.get_config()
            for step in config["steps"]:
                changes = {
                    "tokenizer_name": tokenizer,
                    "rename_map": renames or {},
                    "device": device if pipeline is self.before else "cpu",
                }
                step["config"] |= {
                    key: changes[key] for key in changes.keys() & step["config"].keys()
                }
            files[f"{name}.json"] = model_files.as_json(config)
            for key, state in pipeline.state_dict().items():
                files[f"{key}.safetensors"] = safetensors.torch.save(state)
        return files

    @property
    def statistics(self) -> Statistics:
        steps = self._steps(processor.NormalizerProcessorStep)
        held = steps[0].stats if steps else {}
        return {
            key: {name: torch.as_tensor(value).float().cpu() for name, value in values.items()}
            for key, values in held.items()
        }

    @property
    def is_fitted(self) -> bool:
        return self.statistics.keys() >= {STATE, ACTION}

    @property
    def tokenizer(self) -> str | None:
        steps = self._steps(processor.TokenizerProcessorStep)
        return str(steps[0].tokenizer_name) if steps else None

    @property
    def is_relative(self) -> bool:
        return self._relative is not None and bool(self._relative.enabled)

    def make_relative(self, action_names: Sequence[str]) -> None:
        """Has the model predict each action as an offset from its joint, grippers aside."""
        if self._relative is None:
            self._relative = processor.RelativeActionsProcessorStep()
            absolute = processor.AbsoluteActionsProcessorStep(relative_step=self._relative)
            [normalize] = self._steps(processor.NormalizerProcessorStep)
            [restore] = self._steps(processor.UnnormalizerProcessorStep)
            self.before.steps.insert(_place(self.before, normalize), self._relative)
            self.after.steps.insert(_place(self.after, restore) + 1, absolute)
        self._relative.enabled, self._relative.action_names = True, list(action_names)
        self._relative.exclude_joints = list(GRIPPERS)
        for step in self._steps(processor.AbsoluteActionsProcessorStep):
            step.enabled = True

    def fit(
        self, config: Any, joints: Tensor, targets: Tensor, min_std: tuple[Tensor, Tensor]
    ) -> None:
        """Sets the statistics from (N, J) joints and (N, H, A) chunks, in the model's units.

        Args:
            min_std: The minimum std of each joint and action, so that one that the first task
                hardly moves does not explode in the next.
        """
        if self._relative is not None and self.is_relative:
            mask = self._relative._build_mask(targets.shape[-1])
            targets = processor.to_relative_actions(targets, joints, mask)
        colours = {name: torch.tensor(value).view(3, 1, 1) for name, value in _IMAGENET.items()}
        statistics = dict.fromkeys(config.image_features, colours) | {
            STATE: _statistics(joints, min_std[0]),
            ACTION: _statistics(targets.flatten(0, 1), min_std[1]),
        }
        for step in self._steps(processor.NormalizerProcessorStep):
            step.features, step.stats = config.input_features | config.output_features, statistics
            step.to()
        for step in self._steps(processor.UnnormalizerProcessorStep):
            step.features, step.stats = dict(config.output_features), statistics
            step.to()

    def to(self, device: torch.device) -> None:
        for place, step in enumerate(self.before.steps):
            if isinstance(step, processor.DeviceProcessorStep):
                self.before.steps[place] = processor.DeviceProcessorStep(device=str(device))

    @contextlib.contextmanager
    def without_words(self) -> Iterator[None]:
        """Skips the tokenizer, for samples whose words are already encoded."""
        steps = self.before.steps
        tokenizer = processor.TokenizerProcessorStep
        self.before.steps = [step for step in steps if not isinstance(step, tokenizer)]
        try:
            yield
        finally:
            self.before.steps = steps

    def _steps(self, kind: Any) -> list[Any]:
        return [step for step in (*self.before.steps, *self.after.steps) if isinstance(step, kind)]


def tokenizer_named(files: Files) -> str | None:
    for step in _config(files, _NAMES[0])["steps"]:
        if step["registry_name"] == "tokenizer_processor":
            name: str | None = step["config"].get("tokenizer_name")
            return name
    return None


def _config(files: Files, name: str) -> dict[str, Any]:
    if f"{name}.json" not in files:
        raise InputError(
            f"The checkpoint has no {name}.json. If it is from before LeRobot 0.4, convert it with "
            "`python -m lerobot.processor.migrate_policy_normalization`."
        )
    config = model_files.read_json(files, f"{name}.json", ["steps"])
    for step in config["steps"]:
        step.setdefault("config", {})
        # LeRobot would import whatever a `class` names, and run a model's own code if told to.
        kind = str(step.get("registry_name", ""))
        if not kind or kind.startswith((*RUN_CODE, "action_tokenizer")):
            raise InputError(
                f"The checkpoint's {name}.json names code to run "
                f"({(kind or str(step.get('class')))[:200]}), so it is not opened. Only LeRobot's "
                "own steps are allowed."
            )
    return config


def _place(pipeline: Any, step: Any) -> int:
    return next(place for place, each in enumerate(pipeline.steps) if each is step)


def _statistics(values: Tensor, min_std: Tensor) -> dict[str, Tensor]:
    values = values[:: -(-len(values) // 200_000)]
    mean = values.mean(dim=0)
    found = {name: values.quantile(share, dim=0) for name, share in _QUANTILES.items()}
    found |= {"min": values.min(dim=0).values, "max": values.max(dim=0).values}
    for low, high in (("min", "max"), ("q01", "q99"), ("q10", "q90")):
        found[low] = found[low].minimum(mean - min_std)
        found[high] = found[high].maximum(mean + min_std)
    return found | {"mean": mean, "std": values.std(dim=0, correction=0).maximum(min_std)}
