"""S3-compatible storage as a remote. It has no rename, so a marker says that a unit is whole."""

import contextlib
import io
import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import boto3
import boto3.exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from robot_cl.core import InputError
from robot_cl.core.text import first_line
from robot_cl.store.files import DamagedError
from robot_cl.store.locks import Change

_MARKERS = "whole"
_MULTIPART_BYTES = 16 << 20
_ATTEMPTS = 20
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
"""S3's answers to a conditional write if the object has changed, is changing, or has gone."""
_CONFIG = Config(
    connect_timeout=10,
    retries={"mode": "standard", "max_attempts": 3},
    max_pool_connections=32,
    # Many servers lack Amazon's newer checksums, and episodes carry their own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."


class Bucket:
    """A prefix in an S3 bucket. Credentials, region and endpoint are found as by the AWS tools.

    Args:
        sole_writer: Write without conditions, as nobody else writes meanwhile.
    """

    def __init__(self, address: str, endpoint: str | None, sole_writer: bool = False) -> None:
        self._bucket, _, prefix = address.partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._sole_writer = sole_writer
        self._probed, self._probing = False, threading.Lock()
        with self._explained():
            self._client = boto3.Session().client("s3", endpoint_url=endpoint, config=_CONFIG)

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}"

    def units(self, kind: str) -> set[str]:
        return set(self.digests(f"{_MARKERS}/{kind}"))

    def fetch(self, unit: str, files: Sequence[str], scratch: Path) -> Path:
        for file in files:
            (scratch / file).parent.mkdir(parents=True, exist_ok=True)
            with self._explained(), (scratch / file).open("wb") as copy:
                if (found := self._get(f"{unit}/{file}")) is None:
                    raise DamagedError(f"{self}{unit}/{file} is missing.")
                copy.writelines(found["Body"].iter_chunks(1 << 20))
        return scratch

    def put(self, unit: str, folder: Path, files: Sequence[str]) -> None:
        for file in files:
            with (folder / file).open("rb") as contents:
                self._upload(f"{unit}/{file}", contents, (folder / file).stat().st_size)
        self.write(f"{_MARKERS}/{unit}", b"\n")

    def put_if_free(self, unit: str, files: Mapping[str, bytes]) -> bool:
        """Stores a unit. Its first file claims the name, so any other writer has equal files."""
        (first, claim), *others = files.items()
        key = f"{unit}/{first}"
        claimed = self.update(key, lambda there: claim if there is None else None)
        if not claimed and self.read(key) != claim:
            return False
        for file, data in others:
            self._upload(f"{unit}/{file}", io.BytesIO(data), len(data))
        self.write(f"{_MARKERS}/{unit}", b"\n")
        return True

    def withdraw(self, unit: str) -> None:
        """Deletes a unit's marker, and its topmost files, as one of them may claim its name."""
        keys = [f"{_MARKERS}/{unit}", *(f"{unit}/{file}" for file in self.digests(unit))]
        with self._explained():
            for key in keys:
                self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def digests(self, kind: str) -> dict[str, str]:
        prefix = f"{self._prefix}{kind}/"
        pages = self._client.get_paginator("list_objects_v2")
        with self._explained():
            return {
                found["Key"].removeprefix(prefix): found["ETag"].strip('"')
                for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/")
                for found in page.get("Contents", ())
                if found["Key"] != prefix
            }

    def read(self, key: str) -> bytes | None:
        with self._explained():
            return None if (found := self._get(key)) is None else bytes(found["Body"].read())

    def write(self, key: str, data: bytes) -> None:
        with self._explained():
            self._put(key, data)

    def update(self, key: str, change: Change) -> bool:
        for attempt in range(_ATTEMPTS):
            with self._explained():
                found = self._get(key)
                before = found and bytes(found["Body"].read())
            if (data := change(before)) is None:
                return False
            condition = {"IfMatch": found["ETag"]} if found else {"IfNoneMatch": "*"}
            with self._explained():
                if self._put(key, data, **self._if_needed(condition)):
                    return True
            time.sleep(random.uniform(0, 0.05 * attempt))
        raise InputError(f"Others keep changing {self}{key}. Repeat the command.")

    def _if_needed(self, condition: dict[str, str]) -> dict[str, str]:
        if self._sole_writer:
            return {}
        with self._probing:
            if not self._probed and not self._honours_conditions():
                raise InputError(
                    f"The server of {self} has no conditional writes, so two pushes at once could "
                    "overwrite each other's versions and labels. Upgrade it, or give "
                    "sole_writer=true if nobody else pushes meanwhile."
                )
            self._probed = True
        return condition

    def _honours_conditions(self) -> bool:
        """Tries an impossible condition twice, as some servers ignore it only for new objects."""
        never = f'"{"0" * 32}"'
        try:
            return not all(self._put(f"{_MARKERS}/probe", b"\n", IfMatch=never) for _ in range(2))
        except ClientError as error:
            if _code(error) != "NotImplemented":
                raise
            return False

    def _put(self, key: str, data: bytes, **condition: str) -> bool:
        """Returns whether any condition held."""
        try:
            self._client.put_object(
                Bucket=self._bucket, Key=self._prefix + key, Body=data, **condition
            )
        except ClientError as error:
            if not condition or _code(error) not in _CONDITION_FAILED:
                raise
            return False
        return True

    def _upload(self, key: str, contents: BinaryIO, size: int) -> None:
        with self._explained():
            if size < _MULTIPART_BYTES:
                self._put(key, contents.read())
            else:
                self._client.upload_fileobj(contents, self._bucket, self._prefix + key)

    def _get(self, key: str) -> Any:
        try:
            return self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
        except self._client.exceptions.NoSuchKey:
            return None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except NoCredentialsError as error:
            raise InputError(f"There are no credentials for {self}. {_KEYS}") from error
        except ClientError as error:
            if (code := _code(error)) == "NoSuchBucket":
                raise InputError(
                    f"The bucket {self._bucket} does not exist. Create it, or check remote= and "
                    "endpoint=."
                ) from error
            denied = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (401, 403)
            hint = _KEYS if denied else "Repeat the command to go on from here."
            if code == "RequestTimeTooSkewed":
                hint = "Set this machine's clock."
            raise InputError(f"{self} answered {code}. {hint}") from error
        except (BotoCoreError, boto3.exceptions.Boto3Error, ValueError) as error:
            raise InputError(
                f"Cannot use {self}: {first_line(error)}. Check remote=, endpoint= "
                "and the network, then repeat the command to go on from here."
            ) from error


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
