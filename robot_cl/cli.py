"""`robot-cl VERB [key=value ...] [--json]`: a thin layer over `robot_cl.workflows`.

Nothing heavy is imported until a verb runs, so that `--help` is instant.
"""

import contextlib
import dataclasses
import errno
import inspect
import json
import keyword
import math
import os
import re
import shlex
import signal
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

VERBS = {
    "demo": "learn three tasks in a row in simulation, and write a report",
    "tasks": "list tasks",
    "record": "record demonstrations",
    "episodes": "list, label and retire episodes",
    "import": "read LeRobot data sets, ROS bags, HDF5 or zarr",
    "export": "write a LeRobot data set or checkpoint, a ROS 2 bag, or an ONNX model",
    "check": "verify and repair the workspace",
    "push": "copy episodes and versions to a folder or S3",
    "pull": "fetch episodes and versions from a folder or S3",
    "replay": "play an episode back, re-execute it, or branch from it",
    "teach": "run a version with a teacher who corrects it",
    "learn": "add a task or corrections to the current version, keeping the old tasks",
    "critic": "train a model of progress, which labels episodes and ranks demonstrations",
    "practice": "improve a version from its own attempts",
    "eval": "measure closed-loop success",
    "bench": "compare learning methods on a suite of tasks, and write a report",
    "run": "drive a robot with a version, recording",
    "serve": "host a version, or be a gateway to several back ends",
    "studio": "serve the web page: episodes, live teaching and versions",
    "setup": "describe a physical robot, and write its config",
    "emulate": "stand in for an SO-101, its leader and its cameras",
    "fit": "fit the simulator's servos to a recorded episode",
    "versions": "list versions",
    "promote": "make a version current",
    "rollback": "return to the version that was current before",
    "doctor": "check this machine",
}
_OTHER_NAMES = {
    "train": "learn",
    "finetune": "learn",
    "fine-tune": "learn",
    "rollout": "run",
    "deploy": "run",
    "infer": "run",
    "teleop": "record",
    "teleoperate": "record",
    "collect": "record",
    "test": "eval",
    "dagger": "teach",
    "dataset-viz": "studio",
    "visualize": "studio",
    "edit-dataset": "episodes",
    "convert": "import",
    "find-port": "setup",
    "find-cameras": "setup",
    "info": "doctor",
}
"""What LeRobot and others call our verbs. These are suggested, but never run."""
_USAGE = "usage: robot-cl {verb} [key=value ...] [--json]"
_COMMON_KEYS = {
    "workspace": "The folder of one robot's episodes, versions and reports.",
    "seed": "The random seed, for start states and everything else that is random.",
    "workers": "How many cores to use. By default, all.",
}
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]+)""")
_SUGGESTED = re.compile(r"\brobot-cl [a-z]+(?= [a-z_]+=|`(?! there))")
"""A command in a message, up to its verb. One to be run "there" is for another workspace."""
_BAD_INPUT, _INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    as_json, wants_help = "--json" in words, "--help" in words or "-h" in words
    words = [word for word in words if word not in ("--json", "--help", "-h")]
    if words[:1] == ["help"]:
        words, wants_help = words[1:], True
    if words == ["--version"]:
        from importlib.metadata import version

        return _print(f"robot-cl {version('robot-cl')}")
    if not words:
        return _print(_overview())
    if sys.version_info < (3, 12) and words[0] != "serve":
        message = "The verbs need Python 3.12. On an older one, only `serve` and the nodes run."
        return _fail(message, _BAD_INPUT, as_json)
    try:
        with _stop_on_signals():
            return _run(words, wants_help, as_json)
    except KeyboardInterrupt:
        message = "Interrupted. Finished work is saved; repeat the command to go on."
        return _fail(message, _INTERRUPTED, as_json)


def _run(words: Sequence[str], wants_help: bool, as_json: bool) -> int:
    from robot_cl.core import InputError, unknown_name
    from robot_cl.progress import is_follower, show_log

    def pasteable(text: str) -> str:
        """Makes a suggested command act on this workspace, and not on the default one."""
        given = [shlex.quote(word) for word in words if word.startswith("workspace=")]
        return _SUGGESTED.sub(lambda found: " ".join([found[0], *given[-1:]]), text)

    try:
        if ours := _OTHER_NAMES.get(words[0]):
            raise InputError(
                f"There is no verb {words[0]!r}. Use `{ours}`, to {VERBS[ours]}. "
                f"`robot-cl {ours} --help` lists its keys."
            )
        if words[0] not in VERBS:
            raise unknown_name("verb", words[0], VERBS)
        verb = _function(words[0])
        if wants_help:
            return _print(_help(verb))
        show_log(edit=pasteable)
        with _stdout_to_stderr():
            result = verb(**_arguments(verb, words[1:]))
    except InputError as error:
        return _fail(pasteable(str(error)), _BAD_INPUT, as_json, **error.fields)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = (
            "Free some disk space." if full else "Check that file or device, and its permissions."
        )
        return _fail(f"{error}. {hint}", _BAD_INPUT, as_json)
    except MemoryError:
        return _fail(f"Out of memory. {_less_memory(words[0])}", _BAD_INPUT, as_json)
    if words[0] == "learn" and is_follower():
        return 0
    _print(
        json.dumps(dataclasses.asdict(result), default=str) if as_json else pasteable(str(result))
    )
    return getattr(result, "status", 0)


def _less_memory(verb: str) -> str:
    if verb == "import":
        return "Import fewer files at a time, or leave large streams out with a mapping."
    if verb == "export":
        return "Export less at a time, with task=, episode= or cameras=."
    if verb == "learn":
        return "Lower memory= or train.batch_size, or use workers=1."
    takes_workers = "workers" in _parameters(_function(verb))
    return f"Close other programs{', or use workers=1' * takes_workers}."


def _function(verb: str) -> Callable[..., Any]:
    layer = import_module("robot_cl.studio" if verb == "studio" else "robot_cl.workflows")
    function: Callable[..., Any] = getattr(layer, verb + "_" * keyword.iskeyword(verb))
    return function


def _overview() -> str:
    verbs = "\n".join(f"  {verb:<10}{job}" for verb, job in VERBS.items())
    return (
        f"{_USAGE.format(verb='VERB')}\n\nKeep a robot learning for its whole working life.\n\n"
        f"{verbs}\n\n`robot-cl VERB --help` explains a verb's keys.\n"
        "Exit status: 0 done, 2 bad input, 3 refused by the gate."
    )


def _name(verb: Callable[..., Any]) -> str:
    return verb.__name__.removesuffix("_")


def _parameters(verb: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """`controls` is an object, which only Python can give."""
    return {key: p for key, p in inspect.signature(verb).parameters.items() if key != "controls"}


def _help(verb: Callable[..., Any]) -> str:
    """Lays a verb's docstring out as keys, with their defaults."""
    about, _, listed = (inspect.getdoc(verb) or "").partition("\n\nArgs:")
    explained = dict(_COMMON_KEYS)
    for entry in filter(None, listed.replace("\n        ", " ").split("\n    ")):
        key, _, text = entry.partition(": ")
        explained[key] = text
    lines = []
    for key, parameter in _parameters(verb).items():
        default = "..." if parameter.default in (None, parameter.empty) else parameter.default
        default = f"[{','.join(default)}]" if isinstance(default, tuple) else default
        shown = "a.b=..." if key == "overrides" else f"{key}={str(default).lower()}"
        lines.append(f"  {shown:<21} {explained[key]}")
    return "\n\n".join([_USAGE.format(verb=_name(verb)), about, "\n".join(lines)])


def _arguments(verb: Callable[..., Any], words: Sequence[str]) -> dict[str, Any]:
    """Gives plain keys to the verb's parameters, and dotted ones to Hydra."""
    from robot_cl.core import InputError, unknown_name

    parameters, annotations = _parameters(verb), typing.get_type_hints(verb)
    arguments: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or key.startswith("-"):
            hint = _as_key_and_value(word[:200], parameters, is_first=word == words[0])
            raise InputError(
                f"Expected key=value, not {word[:200]!r}. {hint} `robot-cl {_name(verb)} --help` "
                "lists the keys."
            )
        if "." in key and "overrides" in parameters:
            arguments.setdefault("overrides", []).append(word)
        elif (key := key.lstrip("+")) in parameters and key != "overrides":
            arguments[key] = _value(key, text, annotations[key])
        else:
            raise unknown_name("key", key, set(parameters) - {"overrides"})
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise InputError(f"{_name(verb)} needs {key}=. See `robot-cl {_name(verb)} --help`.")
    return arguments


def _as_key_and_value(word: str, parameters: dict[str, inspect.Parameter], is_first: bool) -> str:
    """Says how to write a word that was typed as other programs take it."""
    key, _, text = word.partition("=")
    dashed, first = key.startswith("-"), next(iter(parameters.values()))
    if (bare := key.lstrip("-").replace("-", "_")) in parameters and bare != "overrides":
        return f"Write {bare}={text or '...'}{', with no dashes' * dashed}."
    if is_first and not dashed and first.kind is not first.KEYWORD_ONLY:
        return f"Did you mean {first.name}={word}?"
    return "Use no dashes before a key, and quote a value that has spaces."


def _value(key: str, text: str, annotation: Any) -> Any:
    from robot_cl.core import InputError

    kinds = typing.get_args(annotation) or (annotation,)
    if text == "null" and type(None) in kinds:
        return None
    is_list = text.startswith("[") or "," in text or (text and str not in kinds)
    if Sequence[str] in kinds and is_list:
        return [_unquoted(item) for item in text.strip("[]").split(",") if item.strip()]
    if list[str] in kinds and text.startswith("[") and text.endswith("]"):  # Commas may be prose.
        return [_unquoted(item) for item in _ITEM.findall(text[1:-1]) if item.strip()]
    if not (text := _unquoted(text)):
        raise InputError(f"{key}= needs a value.")
    if str in kinds or all(isinstance(kind, str) for kind in kinds):  # The latter is a Literal.
        return text
    with contextlib.suppress(KeyError, ValueError):
        if bool in kinds:
            return {"true": True, "yes": True, "false": False, "no": False}[text.lower()]
        if int in kinds:
            return int(text)
        if not math.isnan(number := float(text)):
            return number
    wanted = "true or false" if bool in kinds else "a whole number" if int in kinds else "a number"
    raise InputError(f"{key} must be {wanted}, not {text[:200]!r}.")


def _unquoted(text: str) -> str:
    text = text.strip()
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else text


@contextlib.contextmanager
def _stop_on_signals() -> Iterator[None]:
    """Treats `kill` and a lost terminal as Ctrl-C: the robot holds, and its episode is saved."""

    def interrupt(number: int, frame: Any) -> None:
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(number, frame)

    # One that is ignored, as under nohup, stays so.
    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    fatal = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps stdout for the result, whatever a plug-in or a C library prints."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _print(text: str) -> int:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # As with `| head`. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return 0


def _fail(message: str, status: int, as_json: bool, **fields: object) -> int:
    print(f"error: {message}", file=sys.stderr)
    if as_json:
        _print(json.dumps({"error": message, **fields}, default=str))
    return status
