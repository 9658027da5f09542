# Sourced by each wrapper, whose name is that of the node to run.
python=${ROBOT_CL_PYTHON:-$(dirname "$0")/../../bin/python3}

without_system_ros() {
    printf '%s' "$1" | tr ':' '\n' | grep -v /opt/ros/ | paste -s -d : -
}

# An environment that has ROS 2 from wheels must not load the launcher's, which is another Python's.
if ls "$(dirname "$python")"/../lib/python3*/site-packages/ros_wheels_bootstrapper.pth >/dev/null 2>&1; then
    PYTHONPATH=$(without_system_ros "${PYTHONPATH:-}")
    LD_LIBRARY_PATH=$(without_system_ros "${LD_LIBRARY_PATH:-}")
    unset RMW_IMPLEMENTATION _ROS_WHEELS_BOOTSTRAP_COMPLETE
fi
# The launcher may end while Python is still loading, too early for the node to see who it was.
export ROBOT_CL_LAUNCHER=$PPID
exec "$python" -m "robot_cl_hardware.nodes.$(basename "$0")" "$@"
