"""What the end-to-end tests are written with. conftest.py has the fixtures."""

from .agent import Agent
from .client import Client
from .cluster import Cluster, Node
from .etcd import Etcd
from .machine import IN_GUEST, User, is_alive, parent_of
from .network import Network
from .service import Service, systemctl
from .varlink import Varlink, VarlinkError
from .waiting import scaled, wait_until

__all__ = [
    "IN_GUEST", "Agent", "Client", "Cluster", "Etcd", "Network", "Node", "Service", "User",
    "Varlink", "VarlinkError", "is_alive", "parent_of", "scaled", "systemctl", "wait_until",
]
