"""Reads YAML that people typed, keeping each value's line for error messages.

This is the one part of the core that needs more than numpy, so the package does not import it.
"""

from __future__ import annotations

import json
import math
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from robot_cl.core.errors import InputError, unknown_name

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_REPEATED = 10_000
"""Values that aliases stand for. A few lines of them can stand for billions."""
# libyaml accepts a tab between two tokens, as YAML requires. PyYAML's own scanner does not.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Node:
    """A value in a file. Scalars stay text until asked for, so that `no` is not a boolean."""

    path: Path
    line: int
    raw: yaml.Node

    def error(self, message: object) -> InputError:
        """Returns an error that names this value's file and line."""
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
        entries: dict[str, Node] = {}
        for name, value in self.pairs(kind):
            if allowed is not None and name not in allowed:
                raise value.error(unknown_name(kind, name, allowed))
            if name in entries:
                raise value.error(f"{name} is also given on line {entries[name].line}. Remove one.")
            entries[name] = value
        return entries

    def pairs(self, kind: str) -> Iterator[tuple[str, Node]]:
        """Yields the entries in their order, with any key that is repeated."""
        if not isinstance(self.raw, yaml.MappingNode):
            raise self.error(f"expected `{kind}: value` entries here.")
        for raw_key, raw_value in self.raw.value:
            key = self._child(raw_key)
            if (name := key.text()) == "<<":
                raise key.error("YAML merge keys are not supported. Write the entries out.")
            yield name, Node(self.path, key.line, raw_value)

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


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Returns the text of a UTF-8, UTF-16 or UTF-32 file.

    Any other byte becomes U+FFFD. That does no harm in a comment, and callers refuse it in a value.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes // 1024:,} KiB.")
    # Text that was copied from a web page has no-break spaces.
    return data.decode(json.detect_encoding(data), "replace").replace("\N{NO-BREAK SPACE}", " ")


def yaml_text(path: Path) -> str:
    """Returns the file as plain YAML, which any other parser reads in the same way."""
    text: str = yaml.serialize(read_yaml(path).raw, allow_unicode=True)
    return text


def read_yaml(path: Path) -> Node:
    """Returns the top-level value of a YAML file."""
    text = read_text(path)
    try:
        _check_content(path, text)
        root = yaml.compose(text, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise InputError(f"{path}, line {line}: remove the control character here.") from error
    if root is None:
        raise InputError(f"{path}, line 1: the file is empty.")
    return Node(path, root.start_mark.line + 1, root)


def _check_content(path: Path, text: str) -> None:
    """Refuses values that could not be decoded, and files that would take too long to expand."""
    repeated = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for written, event in enumerate(yaml.parse(text, Loader=_LOADER)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, written + repeated))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = written + repeated - before
        elif isinstance(event, yaml.AliasEvent):
            repeated += sizes.get(event.anchor, 1)
        place = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.ScalarEvent) and "\N{REPLACEMENT CHARACTER}" in event.value:
            raise InputError(f"{place}: this text is in an unknown encoding. Save it as UTF-8.")
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{place}: nested deeper than {MAX_DEPTH} levels.")
        if repeated > MAX_REPEATED:
            raise InputError(f"{place}: aliases repeat over {MAX_REPEATED:,} values.")


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InputError:
    index = error.problem_mark.line if error.problem_mark else 0
    problem = str(error.problem)
    lines = text.splitlines()
    if index < len(lines):
        problem += f" in {lines[index][:60]!r}"
    if error.context_mark is not None and error.context_mark.line != index:
        problem += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return InputError(
        f"{path}, line {index + 1}: {problem}. Indent with spaces and not with tabs, close every "
        "bracket, and quote text that holds ': '."
    )
