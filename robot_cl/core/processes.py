"""Says how a child process ended."""

import signal


def how_it_ended(status: int) -> str:
    """Returns the rest of a sentence about a process, whose status is negative for a signal."""
    if status >= 0:
        return f"ended with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        return f"was killed by signal {-status}"
    if name == "SIGKILL":
        return "was killed by SIGKILL, perhaps for lack of memory"
    return f"was killed by {name} ({signal.strsignal(-status)})"
