"""S3-compatible storage as a place. It has no rename, so a marker says that a unit is whole."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import boto3
import boto3.exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from robot_cl.core import InputError
from robot_cl.core.text import first_line
from robot_cl.store.files import DamagedError

_MARKERS = "whole"
_MULTIPART_BYTES = 16 << 20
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
    """Credentials, region and the default endpoint come from where the AWS tools look for them."""

    def __init__(self, address: str, endpoint: str | None) -> None:
        self._bucket, _, prefix = address.partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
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
                if (body := self._body(f"{unit}/{file}")) is None:
                    raise DamagedError(f"{self}{unit}/{file} is missing.")
                copy.writelines(body.iter_chunks(1 << 20))
        return scratch

    def put(self, unit: str, folder: Path, files: Sequence[str]) -> None:
        for file in files:
            if (folder / file).stat().st_size < _MULTIPART_BYTES:
                self.write(f"{unit}/{file}", (folder / file).read_bytes())
                continue
            with self._explained():
                key = f"{self._prefix}{unit}/{file}"
                self._client.upload_file(str(folder / file), self._bucket, key)
        self.write(f"{_MARKERS}/{unit}", b"\n")

    def withdraw(self, unit: str) -> None:
        with self._explained():
            self._client.delete_object(Bucket=self._bucket, Key=f"{self._prefix}{_MARKERS}/{unit}")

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
            return None if (body := self._body(key)) is None else bytes(body.read())

    def write(self, key: str, data: bytes) -> None:
        with self._explained():
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data)

    def _body(self, key: str) -> Any:
        try:
            return self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]
        except self._client.exceptions.NoSuchKey:
            return None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except NoCredentialsError as error:
            raise InputError(f"There are no credentials for {self}. {_KEYS}") from error
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "NoSuchBucket":
                raise InputError(
                    f"The bucket {self._bucket} does not exist. Create it, or check remote= and "
                    "endpoint=."
                ) from error
            denied = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (401, 403)
            mend = _KEYS if denied else "Repeat the command to go on from here."
            raise InputError(f"{self} answered {code}. {mend}") from error
        except (BotoCoreError, boto3.exceptions.Boto3Error, ValueError) as error:
            raise InputError(
                f"Cannot use {self}: {first_line(error)}. Check remote=, endpoint= "
                "and the network, then repeat the command to go on from here."
            ) from error
