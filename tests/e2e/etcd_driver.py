"""The agent's etcd client, through tests/etcd/driver.c."""

import collections
import dataclasses
import itertools
import json
import os
import queue
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any, Optional

from harness.certificates import Identity
from harness.network import Host
from harness.waiting import DEFAULT_TIMEOUT, scaled

Line = dict[str, Any]
# The driver says it when it has obeyed a line.
READY = 0


class Driver:
    def __init__(self, program: Path, endpoints: list[str], identity: Optional[Identity] = None,
                 host: Optional[Host] = None, env: Optional[dict[str, str]] = None) -> None:
        files = dataclasses.astuple(identity) if identity else ("", "", "")
        self._log = tempfile.TemporaryFile("a+")
        self.process = subprocess.Popen(
            [*(host.enter if host else []), program, *map(str, files), *endpoints], text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log,
            env={**os.environ, **(env or {})})
        self._ids = itertools.count(READY + 1)
        self._lines: dict[int, queue.Queue[Line]] = collections.defaultdict(queue.Queue)
        self._lock = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _queue(self, id: int) -> queue.Queue[Line]:
        with self._lock:
            return self._lines[id]

    def _read(self) -> None:
        for line in map(json.loads, self.process.stdout or []):
            self._queue(line.pop("id")).put(line)

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def command(self, verb: str, timeout: float = 10, **fields: Any) -> Line:
        return {"id": next(self._ids), "verb": verb, "timeout": scaled(timeout), **fields}

    def send(self, *commands: Line) -> list[int]:
        """Nothing is called back between them."""
        print(json.dumps(commands), file=self.process.stdin, flush=True)
        self.next(READY)
        return [command["id"] for command in commands]

    def next(self, id: int) -> Line:
        try:
            return self._queue(id).get(timeout=scaled(DEFAULT_TIMEOUT))
        except queue.Empty:
            raise AssertionError(f"The driver said nothing of {id}:\n{self.log()}") from None

    def has_said(self, id: int) -> bool:
        return not self._queue(id).empty()

    def begin(self, verb: str, **fields: Any) -> int:
        return self.send(self.command(verb, **fields))[0]

    def call(self, verb: str, number: int = 0, **fields: Any) -> Line:
        return self.next(self.begin(verb, number=number, **fields))

    def commit(self, *steps: tuple[Any, ...], timeout: float = 10) -> Line:
        return self.call("commit", steps=steps, timeout=timeout)

    def close(self) -> None:
        assert self.process.stdin and self.process.stdout
        try:
            self.process.stdin.close()
            assert self.process.wait(scaled(DEFAULT_TIMEOUT)) == 0, self.log()
        finally:
            self.process.kill()
            self._reader.join()
            self.process.stdout.close()
            self._log.close()
