"""Fetches a data set from the Hugging Face Hub into the Hub's usual cache."""

from pathlib import Path

import huggingface_hub

from robot_cl.core import InputError
from robot_cl.core.text import first_line


def download(repo_id: str, revision: str | None) -> Path:
    try:
        folder = huggingface_hub.snapshot_download(
            repo_id,
            repo_type="dataset",
            revision=revision,
            allow_patterns=["meta/*", "data/*", "videos/*"],
        )
    except Exception as error:  # The Hub's client raises those of several HTTP libraries.
        cause = first_line(error)
        raise InputError(
            f"{repo_id} is no file or folder here, and the Hugging Face Hub did not give a data "
            f"set of that name ({cause}). Check the name and the network. A private one needs "
            "`hf auth login`."
        ) from error
    return Path(folder)
