"""Finds serial ports, and makes sure that nothing else is using one."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from robot_cl.core import InputError


def serial_ports() -> list[str]:
    """Prefers the names that stay the same when cables are plugged in in another order."""
    stable = {path.resolve(): path for path in Path("/dev/serial/by-id").glob("*")}
    patterns = ("ttyACM*", "ttyUSB*", "tty.usbmodem*")
    return [
        str(stable.get(p, p)) for pattern in patterns for p in sorted(Path("/dev").glob(pattern))
    ]


@contextlib.contextmanager
def claimed(port: str) -> Iterator[None]:
    """Locks a port. Two programs on one bus would each read the other's replies."""
    try:
        descriptor = os.open(port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    except FileNotFoundError:
        found = ", ".join(serial_ports()) or "none"
        raise InputError(
            f"There is no serial port {port}. Check the arm's USB cable. Ports found: {found}."
        ) from None
    except PermissionError:
        raise InputError(
            f"No permission to open {port}. Run `sudo usermod -aG dialout $USER`, and log in again."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot open the serial port {port}: {error.strerror}.") from None
    try:
        if not os.isatty(descriptor):
            raise InputError(f"{port} is not a serial port. `robot-cl doctor` lists those found.")
        users = _other_users(port)  # LeRobot's own commands take no lock.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            users = users or ["another arm's config, or another program"]
        if users:
            raise InputError(f"The serial port {port} is busy: {users[0]} has it open. End that.")
        yield
    finally:
        os.close(descriptor)


def _other_users(port: str) -> list[str]:
    device, users = Path(port).resolve(), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It has ended, or is someone else's.
            links = (link.readlink() for link in (process / "fd").iterdir())
            if int(process.name) != os.getpid() and device in links:
                users.append(f"process {process.name} ({(process / 'comm').read_text().strip()})")
    return users
