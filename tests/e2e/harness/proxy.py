"""A way to etcd on loopback that can hold requests back, as a slow network or member may."""

import base64
import contextlib
import json
import re
import socket
import socketserver
import threading
from typing import Any, Optional

from .waiting import DEFAULT_TIMEOUT, scaled


def _read_message(connection: socket.socket) -> bytes:
    """One HTTP message with a length."""
    data = b""
    while True:
        head, found, body = data.partition(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
        if found and length and len(body) >= int(length[1]):
            return data
        more = connection.recv(1 << 16)
        if not more:
            raise ConnectionError("the message was cut short")
        data += more


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def _renewal(request: bytes) -> bytes:
    lease = json.loads(request.partition(b"\r\n\r\n")[2])["ID"]
    body = json.dumps({"result": {"header": {"revision": "1"}, "ID": str(lease), "TTL": "5"}})
    return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        host, port = url.removeprefix("http://").split(":")
        self._target = (host, int(port))
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._pattern: Optional[bytes] = None
        self._held: Optional[tuple[socket.socket, bytes]] = None
        self._is_released = threading.Event()
        self._is_stalled = self._renews_leases = False
        self._clients: list[socket.socket] = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._clients.append(request)
        with contextlib.suppress(OSError), contextlib.ExitStack() as afterwards:
            etcd = afterwards.enter_context(socket.create_connection(self._target))
            afterwards.callback(etcd.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=_copy, args=[etcd, request], daemon=True).start()
            while data := _read_message(request):
                if self._is_stalled:
                    if self._renews_leases and b"/lease/keepalive" in data:
                        request.sendall(_renewal(data))
                    continue
                if self._pattern and self._pattern in data and b"/kv/txn" in data:
                    self._pattern = None
                    self._held = (request, data)
                    self._is_released.wait()
                    break
                etcd.sendall(data)

    def hold_request_for(self, key_prefix: str) -> None:
        """The next transaction that names such a key."""
        self._pattern = base64.b64encode(key_prefix[:len(key_prefix) // 3 * 3].encode())

    def stall(self, renews_leases: bool = False) -> None:
        """Nothing gets through. An etcd leader whose disk hangs still answers renewals."""
        self._is_stalled, self._renews_leases = True, renews_leases
        self.drop_connections()

    def recover(self) -> None:
        self._is_stalled = False
        self.drop_connections()

    def drop_connections(self) -> None:
        clients, self._clients = self._clients, []
        for client in clients:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def is_holding(self) -> bool:
        return self._held is not None

    def release(self, lose_answer: bool = False) -> dict[str, Any]:
        """Delivers the request, and returns etcd's answer."""
        assert self._held
        client, request = self._held
        with socket.create_connection(self._target, scaled(DEFAULT_TIMEOUT)) as etcd:
            etcd.sendall(request)
            answer = _read_message(etcd)
        if not lose_answer:
            with contextlib.suppress(OSError):
                client.sendall(answer)
        self._is_released.set()
        return json.loads(answer.partition(b"\r\n\r\n")[2])

    def close(self) -> None:
        self._is_released.set()
        self.shutdown()
        self.server_close()
