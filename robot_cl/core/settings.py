"""Checks settings against the limits in their type annotations, with pydantic.

A setting is declared once, as a dataclass field or a parameter:

    @checked("gate")
    @dataclass(frozen=True)
    class Gate:
        max_pairs: Annotated[int, between(1, 10**6)] = 600
        '''After this many start states, a task is undecided.'''
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, cast

from annotated_types import Interval

from robot_cl.core.errors import InputError, unknown_name

_Target = TypeVar("_Target", bound=Callable[..., Any])


def between(low: float, high: float) -> Interval:
    """Returns the limits of a number, for `Annotated`. Both limits are allowed values."""
    return Interval(ge=low, le=high)


Fraction = Annotated[float, between(0, 1)]
Seed = Annotated[int, between(0, 2**63 - 1)]


def checked(section: str = "") -> Callable[[_Target], _Target]:
    """Makes a function or a class raise `InputError` for an argument that its annotation forbids.

    It checks the parameters that are `Annotated`, `Literal` or `bool`, also with `| None`. A
    parameter whose type is another checked dataclass may be given as a mapping of its fields.

    Args:
        section: What users type before the parameter's name, such as "gate" for `gate.drop`.
    """

    def decorate(target: _Target) -> _Target:
        if not isinstance(target, type):
            return cast(_Target, _checking(target, target, section))
        init = target.__init__  # type: ignore[misc]
        annotated = target if dataclasses.is_dataclass(target) else init
        target.__init__ = _checking(init, annotated, section)  # type: ignore[misc]
        target._is_checked = True  # type: ignore[attr-defined]
        return target

    return decorate


def defaults_of(settings: Any) -> dict[str, Any]:
    """Returns the defaults of a checked dataclass as plain data. Anything else has none."""
    if not _is_group(settings):
        return {}
    defaults: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        factory = field.default_factory
        value: Any = field.default if factory is dataclasses.MISSING else factory()
        if _is_group(type(value)):
            defaults[field.name] = dataclasses.asdict(value)
        elif value is None or isinstance(value, (bool, int, float, str, list, dict)):
            defaults[field.name] = value
    return defaults


def _checking(function: Callable[..., Any], annotated: Any, section: str) -> Callable[..., Any]:
    signature = inspect.signature(function)
    annotations = functools.cache(lambda: typing.get_type_hints(annotated, include_extras=True))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if name in annotations():
                key = f"{section}.{name}" if section else name
                bound.arguments[name] = _check(key, value, annotations()[name])
        return function(*bound.args, **bound.kwargs)

    return call


def _check(key: str, value: Any, annotation: Any) -> Any:
    """Returns the value, or the group of settings that it describes."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        kinds = typing.get_args(annotation)
        if value is None or len(kinds) != 2 or kinds[1] is not type(None):
            return value
        annotation = kinds[0]
    if _is_group(annotation):
        return _group(key, value, annotation)
    if annotation is bool or typing.get_origin(annotation) in (Annotated, Literal):
        import pydantic

        try:
            _adapter(annotation).validate_python(value, strict=True)
        except pydantic.ValidationError as error:
            raise _refusal(key, value, annotation, error.errors()[0]["msg"]) from None
    return value


def _is_group(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) and hasattr(kind, "_is_checked")


def _group(key: str, value: Any, kind: Any) -> Any:
    if isinstance(value, kind):
        return value
    names = [field.name for field in dataclasses.fields(kind)]
    if not isinstance(value, Mapping):
        raise InputError(f"{key} is a group of keys. Set one of them: {', '.join(names)}.")
    for name in value:
        if name not in names:
            raise unknown_name(f"key of {key}", str(name), names)
    return kind(**value)


@functools.cache
def _adapter(annotation: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(annotation)


def _refusal(key: str, value: Any, annotation: Any, pydantic_message: str) -> InputError:
    if annotation is bool:
        return InputError(f"{key} must be true or false, not {value!r}.")
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return unknown_name(key, str(value), map(str, arguments))
    kind, limits = arguments[:2]
    if kind in (int, float) and isinstance(limits, Interval):
        number = "a whole number" if kind is int else "a number"
        return InputError(
            f"{key} must be {number} from {limits.ge:,} to {limits.le:,}, not {value!r}."
        )
    return InputError(f"{key} cannot be {value!r}. {pydantic_message}.")
