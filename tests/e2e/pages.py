"""`capsched web`, as its tests use it."""

import contextlib
import http.client
import json
from typing import Any, NamedTuple, Optional

from harness import Client, scaled
from harness.waiting import DEFAULT_TIMEOUT


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Web:
    """It ends when its client is closed. `notes` are what it said before its URL."""

    def __init__(self, client: Client, *options: str, env: Optional[dict[str, str]] = None) -> None:
        self.process = client.popen("web", "--listen", "0", *options, env=env)
        assert self.process.stderr
        self.notes = ""
        while "Serving" not in (line := self.process.stderr.readline()):
            assert line, f"capsched web ended: {self.notes}"
            self.notes += line
        self.url = line.split()[-1]
        self.port = int(self.url.rstrip("/").rpartition(":")[2])

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=scaled(DEFAULT_TIMEOUT))

    def request(self, path: str, method: str = "GET", **options: Any) -> Reply:
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, f"/{path}", **options)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def json(self, path: str) -> Any:
        reply = self.request(path)
        assert reply.status == 200, reply.text
        return json.loads(reply.text)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(scaled(DEFAULT_TIMEOUT)) == 0
