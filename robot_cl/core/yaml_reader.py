"""Reads YAML that people typed, keeping each value's line for error messages.

This is the one part of the core that needs more than numpy, so the package does not import it.
"""

from __future__ import annotations

import codecs
import math
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from robot_cl.core.errors import InputError, unknown_name

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_REPEATED = 10_000
"""Values that aliases stand for. A few lines of them can stand for billions."""


@dataclass(frozen=True)
class Node:
    """A value in a file. Scalars stay text until asked for, so that `no` is not a boolean."""

    path: Path
    line: int
    raw: yaml.Node

    def error(self, message: object) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {message}")

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.raw, yaml.ScalarNode)

    @property
    def is_null(self) -> bool:
        return self.is_scalar and bool(self.raw.tag.endswith(":null"))

    def mapping(self, kind: str, allowed: Collection[str] | None = None) -> dict[str, Node]:
        """Returns the entries by key. `kind` says what a key is, for messages."""
        if not isinstance(self.raw, yaml.MappingNode):
            raise self.error(f"expected `{kind}: value` entries here.")
        entries: dict[str, Node] = {}
        for raw_key, raw_value in self.raw.value:
            key = self._child(raw_key)
            name = key.text()
            if name == "<<":
                raise key.error("YAML merge keys are not supported. Write the entries out.")
            if allowed is not None and name not in allowed:
                raise key.error(unknown_name(kind, name, allowed))
            if name in entries:
                raise key.error(f"{name} is also given on line {entries[name].line}. Remove one.")
            entries[name] = Node(self.path, key.line, raw_value)
        return entries

    def items(self) -> list[Node]:
        """Returns a list's items. Anything else counts as a list of one."""
        return [self._child(item) for item in self.raw.value] if self.is_list else [self]

    def text(self) -> str:
        if not isinstance(self.raw, yaml.ScalarNode):
            raise self.error("expected text here. Put it in quotes if it holds ':', '[' or '{'.")
        text = " ".join(unicodedata.normalize("NFC", self.raw.value).split())
        if not text or self.raw.tag.endswith(":null"):
            raise self.error("a value is missing here.")
        return text

    def choice(self, kind: str, choices: Collection[str]) -> str:
        return self.check(kind, self.text(), choices)

    def check(self, kind: str, text: str, choices: Collection[str]) -> str:
        if text not in choices:
            raise self.error(unknown_name(kind, text, choices))
        return text

    def flag(self) -> bool:
        word = self.check("truth value", self.text().lower(), ("true", "yes", "false", "no"))
        return word in ("true", "yes")

    def number(self, low: float, high: float, unit: str) -> float:
        if not isinstance(self.raw, yaml.ScalarNode):
            raise self.error(f"expected one number here, in {unit}.")
        try:
            value = float(self.text().replace("−", "-"))
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise self.error(
                f"expected a plain number from {low:g} to {high:g}, in {unit} and with a point "
                f"for decimals, not {self.text()[:40]!r}."
            )
        return value

    def _child(self, raw: yaml.Node) -> Node:
        return Node(self.path, raw.start_mark.line + 1, raw)


def read_text(path: Path) -> str:
    """Decodes a file as editors save it: UTF-8, UTF-16 with a byte order mark, or Windows-1252."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            return data.decode(encoding).replace("\N{NO-BREAK SPACE}", " ")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path} is not text. Save it as UTF-8.")


def yaml_text(path: Path) -> str:
    """Tabs are left only as indentation, where their width decides the meaning."""
    return "\n".join(_without_inner_tabs(line) for line in read_text(path).splitlines())


def read_yaml(path: Path) -> Node:
    text = yaml_text(path)
    try:
        _check_size(path, text)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, error) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: a control character. Save it as UTF-8.") from error
    if root is None:
        raise InputError(f"{path}, line 1: the file is empty.")
    return Node(path, root.start_mark.line + 1, root)


def _without_inner_tabs(line: str) -> str:
    content = line.strip()
    return line[: line.index(content)] + content.replace("\t", " ") if content else ""


def _check_size(path: Path, text: str) -> None:
    repeated = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for written, event in enumerate(yaml.parse(text, Loader=yaml.SafeLoader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, written + repeated))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = written + repeated - before
        elif isinstance(event, yaml.AliasEvent):
            repeated += sizes.get(event.anchor, 1)
        place = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{place}: nested deeper than {MAX_DEPTH} levels.")
        if repeated > MAX_REPEATED:
            raise InputError(f"{place}: aliases repeat over {MAX_REPEATED:,} values.")


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> InputError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = str(error.problem)
    if "'\\t'" in problem:
        return InputError(f"{path}, line {line}: YAML cannot be indented with tabs. Use spaces.")
    if "'`'" in problem:
        return InputError(f"{path}, line {line}: remove any ``` fence, and quote text with a `.")
    if error.context_mark is not None and error.context_mark.line + 1 != line:
        problem += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return InputError(
        f"{path}, line {line}: {problem}. Check the indentation and brackets, and quote text "
        "that holds ': '."
    )
