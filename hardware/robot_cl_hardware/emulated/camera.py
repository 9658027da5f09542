"""A camera that OpenCV can open: uncompressed YUV4MPEG2 video through a named pipe."""

import contextlib
import os
import queue
import threading
import time
from pathlib import Path

from robot_cl.core import Image
from robot_cl.core.opencv import opencv


class EmulatedCamera:
    def __init__(self, path: Path) -> None:
        os.mkfifo(path)
        self.path = path
        self._newest = queue.Queue[Image](maxsize=1)
        self._closed = False
        threading.Thread(target=self._serve, name="emulated camera", daemon=True).start()

    def show(self, image: Image) -> None:
        """Replaces any frame that has not been sent. Both sides must be even."""
        with contextlib.suppress(queue.Empty):
            self._newest.get_nowait()
        self._newest.put(image)

    def close(self) -> None:
        self._closed = True

    def _serve(self) -> None:
        while not self._closed:
            try:
                descriptor = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK)
                os.set_blocking(descriptor, True)
                self._stream(descriptor)
            except OSError:  # No one is reading.
                time.sleep(0.01)

    def _stream(self, descriptor: int) -> None:
        cv2, header = opencv(), b"YUV4MPEG2 W%d H%d F30:1 Ip A1:1 C420\n"
        with os.fdopen(descriptor, "wb") as pipe:
            while not self._closed:
                with contextlib.suppress(queue.Empty):
                    image = self._newest.get(timeout=0.05)
                    pipe.write(header and header % image.shape[1::-1])
                    pipe.write(b"FRAME\n" + cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420).tobytes())
                    pipe.flush()
                    header = b""
