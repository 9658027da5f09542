#!/bin/sh
# Creates .venv with the pinned packages, finding uv and Python 3.12 first.
set -eu
cd "$(dirname "$0")/.."

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}

# Runs the candidate, because a pyenv shim is on PATH even when its version is not active.
is_312() {
    "$1" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 12))' >/dev/null 2>&1
}

find_uv() {
    command -v uv && return
    if ! .tools/bin/uv --version >/dev/null 2>&1; then
        echo "Installing uv into .tools" >&2
        { python3 -m venv .tools && .tools/bin/python -m pip install --quiet uv; } >&2 ||
            python3 -m pip install --quiet --upgrade --target .tools uv >&2 ||
            return 1
    fi
    echo .tools/bin/uv
}

find_python() {
    for candidate in python3.12 python3 python \
        "${PYENV_ROOT:-${HOME:-}/.pyenv}"/versions/3.12*/bin/python; do
        if is_312 "$candidate"; then
            command -v "$candidate"
            return
        fi
    done
    "$uv" python find 3.12 2>/dev/null && return
    "$uv" python install 3.12 >&2 && "$uv" python find 3.12
}

uv=$(find_uv) || fail "uv is missing, and pip could not install it.
Install it (https://docs.astral.sh/uv/), then run make again."

if ! is_312 .venv/bin/python; then
    python=$(find_python) || fail "Python 3.12 is not on PATH or under pyenv, and uv could not download it.
Install it (for example: pyenv install 3.12), then run make again."
    "$uv" venv --clear --python "$python" .venv
fi

# Bytecode is compiled now so that the first command starts as quickly as the rest. CI compiles
# only what it imports, which saves it a minute.
[ "${CI:-}" = true ] || export UV_COMPILE_BYTECODE=1
"$uv" pip install --python .venv/bin/python \
    --constraints constraints.txt --reinstall-package robot-cl --editable '.[dev]'
# Meta-World pins an older MuJoCo, yet runs on ours. gym-pusht asks for opencv-python, whose files
# would overwrite those of the headless build.
"$uv" pip install --python .venv/bin/python --no-deps metaworld==3.1.2 gym-pusht==0.1.8
