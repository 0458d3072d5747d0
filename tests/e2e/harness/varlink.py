"""A Varlink client that sends whatever it is given."""

import json
import socket
from pathlib import Path
from typing import Any, Optional, Sequence

from .machine import User, acting_as
from .waiting import DEFAULT_TIMEOUT, scaled


class VarlinkError(Exception):
    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        self.name = name
        self.parameters = parameters


class Varlink:
    def __init__(self, path: Path, user: Optional[User] = None) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.socket.settimeout(scaled(DEFAULT_TIMEOUT))
        self._received = b""
        try:
            with acting_as(user):
                self.socket.connect(str(path))
        except OSError:
            self.close()
            raise

    def __enter__(self) -> "Varlink":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def send_bytes(self, data: bytes, fds: Sequence[int] = ()) -> None:
        sent = socket.send_fds(self.socket, [data], fds) if fds else 0
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def send(self, method: str, parameters: Optional[dict[str, Any]] = None,
             fds: Sequence[int] = (), **flags: bool) -> None:
        """A method without a dot is one of io.capsched. `flags` are `more` and `oneway`."""
        method = method if "." in method else f"io.capsched.{method}"
        message: dict[str, Any] = {"method": method, "parameters": parameters or {}, **flags}
        self.send_bytes(json.dumps(message).encode() + b"\0", fds)

    def receive(self) -> dict[str, Any]:
        """The next whole reply. Raises ConnectionError if the agent has hung up."""
        while b"\0" not in self._received:
            chunk = self.socket.recv(1 << 16)
            if not chunk:
                raise ConnectionError("The agent closed the connection")
            self._received += chunk
        message, _, self._received = self._received.partition(b"\0")
        return json.loads(message)

    def call(self, method: str, /, **parameters: Any) -> dict[str, Any]:
        """The reply's parameters. Raises VarlinkError for an error."""
        self.send(method, parameters)
        reply = self.receive()
        if "error" in reply:
            raise VarlinkError(reply["error"], reply.get("parameters", {}))
        return reply.get("parameters", {})
