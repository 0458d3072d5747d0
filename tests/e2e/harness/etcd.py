"""A real etcd, private to one test."""

import base64
import contextlib
import http.client
import json
import os
import platform
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Optional

import pytest

from .certificates import Authority, Identity
from .machine import SYSTEM_PATH, is_stopped
from .network import Host, Network
from .waiting import scaled, wait_until

FETCHED = Path(__file__).resolve().parents[3] / "build/etcd/usr/bin/etcd"


def find_program() -> str:
    program = os.environ.get("ETCD") or shutil.which("etcd") or shutil.which(str(FETCHED))
    if not program:
        pytest.skip("needs etcd: run tests/etcd/fetch, or name one in $ETCD")
    return program


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _decode(text: str) -> str:
    return base64.b64decode(text).decode(errors="replace")


def _free_ports(address: str) -> tuple[int, int]:
    with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


class Member:
    def __init__(self, etcd: "Etcd", name: str, host: Optional[Host]) -> None:
        self.etcd = etcd
        self.name = name
        self.host = host
        self.process: Optional[subprocess.Popen] = None
        self.data = etcd.directory / name
        self.log_file = etcd.directory / f"{name}.log"
        # On a loopback address of its own, no other test takes the ports while it is down.
        self.address = host.address if host else \
            "127." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(3))
        self.port, peer_port = (2379, 2380) if host else _free_ports(self.address)
        self.identity = etcd.authority.issue(name, self.address) if etcd.authority else None
        scheme = "https" if self.identity else "http"
        self.url = f"{scheme}://{self.address}:{self.port}"
        self.peer_url = f"{scheme}://{self.address}:{peer_port}"

    def _flags(self) -> list[str]:
        flags = {
            "name": self.name, "data-dir": self.data, "logger": "zap", "log-level": "warn",
            "listen-client-urls": self.url, "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer_url, "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{m.name}={m.peer_url}" for m in self.etcd.members),
        }
        if len(self.etcd.members) == 1:
            flags |= {"heartbeat-interval": 40, "election-timeout": 200}
        if own := self.identity:
            for side in ("", "peer-"):
                flags |= {f"{side}cert-file": own.cert_file, f"{side}key-file": own.key_file,
                          f"{side}trusted-ca-file": own.ca_file, f"{side}client-cert-auth": "true"}
        return [f"--{name}={value}" for name, value in flags.items()] + self.etcd.flags

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        """Does not wait, since it may need the others: see Etcd.wait_healthy()."""
        assert not self.is_running()
        # etcd 3.4 wants to be told that it may run on Arm.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*(self.host.enter if self.host else []), "setpriv", "--pdeathsig", "KILL",
                 self.etcd.program, *self._flags()],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={"PATH": SYSTEM_PATH, **env})

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def pause(self) -> None:
        assert self.process
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: is_stopped(pid), f"{self.name} to stop")

    def resume(self) -> None:
        assert self.process
        self.process.send_signal(signal.SIGCONT)

    def _connect(self, timeout: float) -> socket.socket:
        connection = self.host.socket() if self.host else socket.socket()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.settimeout(scaled(timeout))
            connection.connect((self.address, self.port))
            if self.identity:
                context = ssl.create_default_context(cafile=self.identity.ca_file)
                context.load_cert_chain(self.identity.cert_file, self.identity.key_file)
                connection = context.wrap_socket(connection, server_hostname=self.address)
            on_failure.pop_all()
        return connection

    def call(self, path: str, timeout: float = 2, **request: Any) -> Optional[dict[str, Any]]:
        """The gateway's reply, or None. The call is made from inside, so no cut is in its way."""
        if not self.process or is_stopped(self.process.pid):
            return None
        assert self.is_running(), f"etcd exited {self.process.returncode}:\n{self.etcd.log()}"
        with contextlib.closing(http.client.HTTPConnection(self.address, self.port)) as connection:
            try:
                connection.sock = self._connect(timeout)
                connection.request("POST", f"/v3/{path}", json.dumps(request),
                                   {"Grpc-Metadata-hasleader": "true"})
                response = connection.getresponse()
                return json.load(response) if response.status == http.HTTPStatus.OK else None
            except (OSError, http.client.HTTPException):
                return None

    def is_healthy(self) -> bool:
        return self.call("kv/range", key=_encode("health")) is not None

    def is_leader(self) -> bool:
        status = self.call("maintenance/status")
        return status is not None and status.get("leader") == status["header"]["member_id"]


class Etcd:
    """On loopback, or with each member on a host of its own. `flags` are added to etcd's."""

    def __init__(self, members: int = 1, network: Optional[Network] = None, tls: bool = False,
                 flags: Optional[list[str]] = None) -> None:
        self.program = find_program()
        self.flags = flags or []
        self.directory = Path(tempfile.mkdtemp(prefix="capsched-etcd-"))
        self.authority = Authority(self.directory / "certificates") if tls else None
        self.members: list[Member] = [
            Member(self, f"member{i + 1}", network.add_host() if network else None)
            for i in range(members)]

    @property
    def endpoints(self) -> list[str]:
        return [member.url for member in self.members]

    def identity(self, name: str) -> Optional[Identity]:
        """A new client's certificate, if this etcd wants one."""
        return self.authority.issue(name) if self.authority else None

    def start(self) -> None:
        """Starts or resumes the members that need it, and waits until all serve."""
        for member in self.members:
            if member.is_running():
                member.resume()
            else:
                member.start()
        self.wait_healthy()

    def wait_healthy(self) -> None:
        for member in self.members:
            if member.process:
                wait_until(member.is_healthy, f"etcd's {member.name} to serve")

    def kill(self) -> None:
        for member in self.members:
            member.kill()

    def wipe(self) -> None:
        """Starts again with no data, so its revisions come again too."""
        self.kill()
        for member in self.members:
            shutil.rmtree(member.data)
        self.start()

    def leader(self) -> Member:
        """Of etcd, not of capsched."""
        return wait_until(lambda: next((member for member in self.members
                                        if member.is_leader() and member.is_healthy()), None),
                          "etcd to have a leader")

    def call(self, path: str, **request: Any) -> dict[str, Any]:
        """Asks each member in turn, again and again, until one obliges."""
        return wait_until(lambda: next(filter(None, (
            member.call(path, **request) for member in self.members)), None), f"etcd's {path}")

    def entries(self, prefix: str = "") -> dict[str, dict[str, Any]]:
        """For each key: value, created, modified and lease."""
        end = prefix[:-1] + chr(ord(prefix[-1]) + 1) if prefix else "\0"
        found = self.call("kv/range", key=_encode(prefix or "\0"), range_end=_encode(end))
        return {_decode(each["key"]): {"value": _decode(each.get("value", "")),
                                       "created": int(each["create_revision"]),
                                       "modified": int(each["mod_revision"]),
                                       "lease": int(each.get("lease", 0))}
                for each in found.get("kvs", [])}

    def keys(self, prefix: str = "") -> dict[str, str]:
        return {key: entry["value"] for key, entry in self.entries(prefix).items()}

    def revision(self) -> int:
        return int(self.call("kv/range", key=_encode("any"))["header"]["revision"])

    def has_revision(self, revision: int) -> bool:
        self.wait_healthy()
        return self.members[0].call("kv/range", key=_encode("any"), revision=revision) is not None

    def put(self, key: str, value: str) -> int:
        reply = self.call("kv/put", key=_encode(key), value=_encode(value))
        return int(reply["header"]["revision"])

    def delete(self, key: str) -> int:
        return int(self.call("kv/deleterange", key=_encode(key))["header"]["revision"])

    def revoke_lease_of(self, key: str) -> None:
        """As etcd does by mistake when its leader stalls."""
        self.call("lease/revoke", ID=self.entries(key)[key]["lease"])

    def compact(self) -> None:
        """Drops all history."""
        self.call("kv/compaction", revision=self.revision(), physical=True)

    def log(self) -> str:
        return "".join(f"{member.name}:\n{member.log_file.read_text(errors='replace')[-2000:]}"
                       for member in self.members if member.log_file.exists())

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.directory)
