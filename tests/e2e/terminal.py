"""Running the command on a terminal."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
from typing import Any, Optional

from harness import Client, wait_until


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # A shell starts background commands, which the tests may be, with Ctrl-C ignored.
    for number in (signal.SIGINT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    """The command's controlling terminal, and all three of its standard streams."""

    def __init__(self, client: Client, *arguments: object, columns: int = 80,
                 env: Optional[dict[str, str]] = None) -> None:
        self._master, self._slave = os.openpty()
        self._received = b""
        self.resize(columns)
        self.first_modes = self.modes()
        self.process = self._start(
            client, arguments, stdin=self._slave, stdout=self._slave, stderr=self._slave,
            env={"TERM": "xterm", **(env or {})}, start_new_session=True,
            preexec_fn=take_terminal)

    def _start(self, client: Client, arguments: tuple[object, ...],
               **options: Any) -> subprocess.Popen:
        return client.popen(*arguments, **options)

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


class Shell(Terminal):
    """An interactive bash, in which `run` is `capsched run`. It reports a job's stop at once."""

    def __init__(self, client: Client) -> None:
        super().__init__(client, columns=500, env={"PS1": "ready>", "TERM": "dumb"})
        self._seen = 0
        self.enter(f"set -b; alias run='{client.programs.capsched} run'")
        self.expect_next("alias.*\n.*ready>")

    def _start(self, client: Client, arguments: tuple[object, ...],
               **options: Any) -> subprocess.Popen:
        options["env"] = client.environment(options["env"])
        # The check for leaks hangs if a CONT, as from a hang-up, reaches a program that is exiting.
        options["env"]["ASAN_OPTIONS"] += ":detect_leaks=0"
        return subprocess.Popen(["bash", "--norc", "+o", "history", "-i"], cwd=client.work,
                                **options)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.process.wait()

    def enter(self, line: str) -> None:
        self.type(line + "\n")

    def expect_next(self, pattern: str) -> re.Match:
        """Looks only at what has appeared since the last match."""
        try:
            match = wait_until(lambda: re.compile(pattern).search(self.text(), self._seen), pattern)
        except AssertionError as error:
            raise AssertionError(f"{error}; the terminal shows:\n{self.text()[-3000:]}") from None
        self._seen = match.end()
        return match
