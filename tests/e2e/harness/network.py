"""Machines that are network namespaces, on a switch that is one too.

Nothing is added to the namespace that the tests run in. A process holds each of the others, and
ends with the tests at the latest. They are entered with nsenter, since `ip netns exec` would hide
the cgroup mounts.
"""

import ctypes
import functools
import itertools
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Iterable, Optional

import pytest

from .machine import SYSTEM_PATH

CLONE_NEWNET = 0x40000000
# Reserved for documentation, so no real machine has such an address.
SUBNET = "192.0.2"
# ARP still passes, so that a cut is silent and a heal immediate.
RULES = """
table bridge cuts {
    chain forward {
        type filter hook forward priority 0;
        ether type arp accept
        jump pairs
    }
    chain pairs {
    }
}
"""


class Namespace:
    def __init__(self) -> None:
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo made && exec cat"], env={"PATH": SYSTEM_PATH},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert self._holder.stdout
        said = self._holder.stdout.readline().strip()
        if said != "made":
            self.close()
            raise OSError(said)
        self.pid = self._holder.pid
        self._path = f"/proc/{self.pid}/ns/net"
        # Goes in front of a command that is to run here.
        self.enter = ["nsenter", f"--net={self._path}"]

    def run(self, *command: str, input: str = "") -> str:
        result = subprocess.run([*self.enter, *command], input=input, text=True,
                                capture_output=True, env={"PATH": SYSTEM_PATH})
        if result.returncode != 0:
            raise OSError(f"{' '.join(command)}: {result.stderr.strip()}")
        return result.stdout

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", input="\n".join([*commands, ""]))

    def socket(self) -> socket.socket:
        """A TCP socket that belongs here. Only a short-lived thread enters the namespace."""
        def make() -> socket.socket:
            with open(self._path) as file:
                if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET) != 0:
                    raise OSError(ctypes.get_errno(), "setns")
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def close(self) -> None:
        self._holder.communicate()


class Host(Namespace):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.address = f"{SUBNET}.{number}"
        self.port = f"port{number}"


class Network:
    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self._switch = Namespace()
        try:
            self._switch.ip("link add name switch type bridge", "link set dev switch up")
            self._switch.run("nft", "-f", "-", input=RULES)
        except OSError:
            self.close()
            raise

    def add_host(self) -> Host:
        host = Host(len(self.hosts) + 1)
        self.hosts.append(host)
        self._switch.ip(f"link add name {host.port} type veth peer name eth0 netns {host.pid}",
                        f"link set dev {host.port} master switch up")
        host.ip(f"address add {host.address}/24 dev eth0", "link set dev eth0 up",
                "link set dev lo up")
        return host

    def cut(self, these: Iterable[Host], those: Iterable[Host]) -> None:
        """Drops all that passes between the two groups, on top of earlier cuts."""
        self._switch.run("nft", "-f", "-", input="".join(
            f"add rule bridge cuts pairs iifname {source.port} oifname {target.port} drop\n"
            for pair in itertools.product(these, those) for source, target in (pair, pair[::-1])))

    def partition(self, *hosts: Host) -> None:
        """These then reach only each other."""
        self.cut(hosts, [other for other in self.hosts if other not in hosts])

    def heal(self) -> None:
        self._switch.run("nft", "flush", "chain", "bridge", "cuts", "pairs")

    def close(self) -> None:
        for namespace in (*self.hosts, self._switch):
            namespace.close()


@functools.cache
def _obstacle() -> Optional[str]:
    for program in ("unshare", "nsenter", "ip", "nft"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"there is no {program}; run packaging/install-deps test"
    if os.geteuid() != 0:
        return "only root can make them"
    try:
        network = Network()
        try:
            network.add_host()
        finally:
            network.close()
    except OSError as error:
        return str(error)
    return None


def require_networks() -> None:
    if obstacle := _obstacle():
        pytest.skip(f"needs network namespaces with a bridge and nftables: {obstacle}")
