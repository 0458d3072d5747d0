"""Running the command on a terminal."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import termios
from typing import Optional

from harness import Client, wait_until


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # A shell starts background commands, which the tests may be, with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Terminal:
    """The command's controlling terminal, and all three of its standard streams."""

    def __init__(self, client: Client, *arguments: object, columns: int = 80,
                 env: Optional[dict[str, str]] = None) -> None:
        self._master, self._slave = os.openpty()
        self._received = b""
        self.resize(columns)
        self.first_modes = self.modes()
        self.process = client.popen(
            *arguments, stdin=self._slave, stdout=self._slave, stderr=self._slave,
            env={"TERM": "xterm", **(env or {})}, start_new_session=True,
            preexec_fn=take_terminal)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._master)
        os.close(self._slave)

    def resize(self, columns: int, rows: int = 24) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def modes(self) -> list:
        return termios.tcgetattr(self._master)

    def type(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def text(self) -> str:
        """All that has been written so far."""
        with contextlib.suppress(OSError):
            while select.select([self._master], [], [], 0)[0]:
                self._received += os.read(self._master, 65536)
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    def expect(self, pattern: str) -> None:
        wait_until(lambda: re.search(pattern, self.text()), f"the terminal to show {pattern}")

    def finish(self) -> int:
        def has_ended() -> bool:
            self.text()
            return self.process.poll() is not None

        wait_until(has_ended, "the command to end")
        return self.process.returncode
