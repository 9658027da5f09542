"""Finds models on disk or on the Hub, and takes from them only files that cannot run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from robot_cl.core import InputError, check_name
from robot_cl.core.text import first_line

Files = dict[str, bytes]
"""Small files by name: configs, statistics and tokenizers."""

WEIGHTS = "model.safetensors"
ADAPTER = "adapter_model.safetensors"
_TEXT = (".json", ".txt", ".jinja", ".model")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle")
_MAX_BYTES = 64 << 20


def locate(source: str, weights: bool = True) -> Path:
    """Returns a model's folder, downloading it first if `source` is a Hub id."""
    path = Path(source).expanduser()
    if path.is_file():
        if path.suffix in _PICKLES:
            raise _pickled(path)
        return path.parent
    if path.is_dir():
        return path
    repo_id, _, revision = source.partition("@")
    if repo_id.count("/") != 1 or repo_id.startswith((".", "/", "~")):
        raise InputError(f"There is no folder {source}. A Hub id looks like owner/name.")
    suffixes = (*_TEXT, ".safetensors") if weights else _TEXT
    try:
        folder = huggingface_hub.snapshot_download(
            repo_id,
            revision=revision or None,
            allow_patterns=[f"*{suffix}" for suffix in suffixes],
            ignore_patterns=["*/*"],
        )
    except Exception as error:  # The Hub's client raises those of several HTTP libraries.
        raise _not_served(source, error) from error
    return Path(folder)


def checkpoint_folder(source: str) -> Path:
    """Finds a checkpoint's folder, also inside an output folder of `lerobot-train`."""
    top = locate(source)
    places = (top, top / "pretrained_model", top / "checkpoints/last/pretrained_model")
    folder = next((place for place in places if (place / "config.json").is_file()), top)
    if not (folder / ADAPTER).is_file():
        check_weights(folder, source)
    return folder


def check_weights(folder: Path, source: str) -> None:
    if (folder / WEIGHTS).is_file() or (folder / f"{WEIGHTS}.index.json").is_file():
        return
    for path in sorted(folder.iterdir()):
        if path.suffix in _PICKLES:
            raise _pickled(path)
    raise InputError(
        f"{source} has no {WEIGHTS}. Give the folder that `save_pretrained` wrote. Pickled "
        "weights, such as pytorch_model.bin, are never fetched or opened, as they can run code."
    )


def small_files(folder: Path) -> Files:
    return {
        path.name: path.read_bytes()
        for path in sorted(folder.iterdir())
        if path.is_file()
        and (path.suffix in _TEXT or path.match("policy_*processor*.safetensors"))
        and not path.name.startswith(".")
        and not path.name.endswith(".index.json")
        and path.stat().st_size <= _MAX_BYTES
    }


def under(folder: str, files: Mapping[str, bytes]) -> Files:
    prefix = f"{folder}/"
    return {
        name.removeprefix(prefix): data for name, data in files.items() if name.startswith(prefix)
    }


def write(files: Mapping[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        path = folder.joinpath(*(check_name("file", part) for part in name.split("/")))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def read_json(files: Mapping[str, bytes], name: str, needs: Sequence[str] = ()) -> dict[str, Any]:
    try:
        fields = json.loads(files[name])
    except KeyError:
        raise InputError(f"The checkpoint has no {name}. Copy its whole folder.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The checkpoint's {name} is not JSON ({error}). Copy it again.") from None
    if not isinstance(fields, dict) or not fields.keys() >= set(needs):
        raise InputError(
            f"The checkpoint's {name} lacks `{'`, `'.join(needs)}`, so it is not a LeRobot "
            "policy's. Give the folder that `lerobot-train` saved as pretrained_model."
        )
    return fields


def as_json(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, indent=2).encode()


def _pickled(path: Path) -> InputError:
    return InputError(
        f"{path} is a pickle, which can run code, so it is not opened. If you trust it, load it in "
        f"LeRobot and call `policy.save_pretrained(FOLDER)`, which writes {WEIGHTS}."
    )


def _not_served(source: str, error: BaseException) -> InputError:
    causes = (error, error.__cause__)
    if any(isinstance(cause, GatedRepoError) for cause in causes):
        return InputError(
            f"{source} is gated. Accept its terms on its Hugging Face page, then run `hf auth "
            "login`."
        )
    if any(isinstance(cause, RepositoryNotFoundError) for cause in causes):
        return InputError(
            f"{source} is no folder here, and no model on the Hugging Face Hub. Check its name. A "
            "private one needs `hf auth login`."
        )
    cause = first_line(error)
    return InputError(
        f"{source} is no folder here, and the Hugging Face Hub did not give it ({cause}). Check "
        "its name, the network and `hf auth login`, or download it elsewhere and give its folder."
    )
