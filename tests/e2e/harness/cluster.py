"""Private agents that share an etcd."""

import contextlib
from typing import Callable, Optional, Union

from .agent import Agent
from .client import Client
from .etcd import Etcd, Member
from .machine import Programs
from .network import Host, Network
from .varlink import VarlinkError
from .waiting import wait_until


class Node(Agent):
    """An agent whose name and way to etcd are in drop-ins, beside the test's own file."""

    def __init__(self, programs: Programs, name: str, config: str, host: Optional[Host],
                 env: Optional[dict[str, str]] = None) -> None:
        super().__init__(programs, config, env=env)
        self.name = name
        self.host = host
        self.has_joined = False
        self.write_drop_in("10-name", f"[node]\nname = {name}\n")

    @property
    def command(self) -> list[str]:
        return [*(self.host.enter if self.host else []), *super().command]

    def join(self, etcd: Etcd, endpoints: Optional[list[str]] = None) -> None:
        """Takes effect at the agent's next start."""
        lines = ["[cluster]", f"etcd = {', '.join(endpoints or etcd.endpoints)}"]
        if own := etcd.identity(self.name):
            lines += [f"ca-file = {own.ca_file}", f"cert-file = {own.cert_file}",
                      f"key-file = {own.key_file}"]
        else:
            lines += ["allow-plain-http = yes"]
        self.write_drop_in("20-cluster", "\n".join([*lines, ""]))
        self.has_joined = True

    def cancel_all(self) -> None:
        """The cluster does it for those that have joined, while it still has a leader."""
        if not self.has_joined:
            super().cancel_all()


Machine = Union[Node, Member]


def _hosts(machines: tuple[Machine, ...]) -> list[Host]:
    return [machine.host for machine in machines if machine.host]


class Cluster:
    """`config` is each node's file. Without a network everything is on loopback."""

    def __init__(self, programs: Programs, etcd: Etcd, network: Optional[Network], config: str,
                 adopt: Callable[[Client], None]) -> None:
        self.etcd = etcd
        self.network = network
        self.config = config
        self.nodes: list[Node] = []
        self._programs = programs
        self._adopt = adopt

    def add_node(self, config: Optional[str] = None, *, start: bool = True, join: bool = True,
                 env: Optional[dict[str, str]] = None, programs: Optional[Programs] = None) -> Node:
        """They are node1, node2 and so on, and each tries another member of etcd first."""
        node = Node(programs or self._programs, f"node{len(self.nodes) + 1}",
                    self.config if config is None else config,
                    self.network.add_host() if self.network else None, env)
        self._adopt(node)
        if join:
            first = len(self.nodes) % len(self.etcd.members)
            node.join(self.etcd, self.etcd.endpoints[first:] + self.etcd.endpoints[:first])
        self.nodes.append(node)
        if start:
            node.start()
        return node

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def _joined(self) -> list[Node]:
        return [node for node in self.nodes if node.has_joined and node.is_running()]

    def wait_formed(self) -> None:
        """Until every running node lists them all."""
        names = {node.name for node in self._joined()}

        def lists_all(node: Node) -> bool:
            with contextlib.suppress(VarlinkError):
                return names <= {each["name"] for each in node.call("ListNodes")["nodes"]}
            return False

        for node in self._joined():
            wait_until(lambda: lists_all(node), f"{node.name} to list {sorted(names)}")

    def partition(self, *machines: Machine) -> None:
        """These nodes and members of etcd then reach only each other."""
        assert self.network
        self.network.partition(*_hosts(machines))

    def cut(self, machine: Machine, *others: Machine) -> None:
        assert self.network
        self.network.cut(_hosts((machine,)), _hosts(others))

    def heal(self) -> None:
        if self.network:
            self.network.heal()

    def end_jobs(self) -> None:
        """Mends whatever the test broke, so that every task can be ended by its own agent."""
        self.heal()
        self.etcd.start()
        for node in self.nodes:
            if node.is_running():
                node.resume()
            elif not node.process and node.keeper_pids():
                node.revive()

        def cancelled(node: Node) -> bool:
            with contextlib.suppress(VarlinkError):
                Client.cancel_all(node)
                return True
            return False

        for node in self._joined()[:1]:
            wait_until(lambda: cancelled(node), "the cluster to take a cancel")
