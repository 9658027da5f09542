#!/bin/sh
# Where there is no `ros2 launch`, the tests run launch files with play-launch. This writes
# .tools/play_launch/run, which gives it the libraries that its wheel expects of a ROS system.
set -eu
cd "$(dirname "$0")/.."
top=$PWD/.tools/play_launch
if command -v ros2 >/dev/null || [ -x "$top/run" ] || [ "$(uname -sm)" != "Linux x86_64" ]; then
    exit 0
fi

skip() {
    echo "warning: $1, so the tests of launch files will be skipped." >&2
    exit 0
}

PATH=$PATH:$PWD/.tools/bin
python=$(ls -d "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10*/bin/python 2>/dev/null | tail -n 1)
[ -n "$python" ] || python=$(uv python find 3.10) || skip "Python 3.10 is missing"
home=$("$python" -c 'import sys; print(sys.base_prefix)')
command -v cc >/dev/null || skip "There is no C compiler"
if ! PATH=$PATH:/sbin ldconfig -p | grep -q libz3.so.4; then
    { apt-get update -qq && apt-get install -qq -y libz3-4; } >/dev/null || skip "libz3-4 is missing"
fi
uv pip install --quiet --python "$python" --target "$top" --no-deps play-launch==0.16.0 pyyaml

# No wheel has composition_interfaces. Only composable nodes would call these.
binary=$top/play_launch/bin/play_launch
for library in typesupport_c generator_c; do
    nm -D -u "$binary" | awk '/composition_interfaces/ { print "void " $2 "() { __builtin_trap(); }" }' |
        cc -shared -fPIC -x c - -o "$top/play_launch/lib/libcomposition_interfaces__rosidl_$library.so"
done

cat >"$top/run" <<END
#!/bin/sh
export LD_LIBRARY_PATH="\$LD_LIBRARY_PATH:$top/play_launch/lib:$home/lib"
exec "$binary" "\$@"
END
chmod +x "$top/run"
