"""Nodes that exist only as their keys in etcd, so that a thousand fit on one small machine.

They share one lease and one watch. The leader cannot tell, since it sees only the keys."""

import base64
import collections
import http.client
import json
import time
from typing import Any

from harness import Node
from harness.etcd import Member

TIMEOUT_SECONDS = 60
LEASE_SECONDS = 3600


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _put(key: str, value: str, lease: int = 0) -> dict[str, Any]:
    return {"request_put": {"key": _encode(key), "value": _encode(value), "lease": lease}}


class PlayedNodes:
    """Each says of itself what `model` does. A task runs until end_tasks() comes to its node."""

    def __init__(self, member: Member, model: Node, count: int) -> None:
        self._requests = http.client.HTTPConnection(member.address, member.port, TIMEOUT_SECONDS)
        self._watch = http.client.HTTPConnection(member.address, member.port, TIMEOUT_SECONDS)
        self._orders: dict[str, list[str]] = {f"played{number}": [] for number in range(count)}
        self._turns = collections.deque(self._orders)
        own_key = f"from/{model.name}/node"
        ((key, profile),) = (each for each in member.etcd.keys().items()
                             if each[0].endswith(own_key))
        self._prefix = key.removesuffix(own_key)

        self._watch.request("POST", "/v3/watch", json.dumps({"create_request": {
            "key": _encode(f"{self._prefix}to/played"),
            "range_end": _encode(f"{self._prefix}to/playee"), "filters": ["NODELETE"]}}))
        self._events = self._watch.getresponse()
        assert json.loads(self._events.readline())["result"]["created"]
        lease = int(self._call("lease/grant", TTL=LEASE_SECONDS)["ID"])
        for name in self._orders:
            own = f"{self._prefix}from/{name}/"
            self._call("kv/txn", success=[_put(f"{own}node", profile),
                                          _put(f"{own}alive", name, lease),
                                          _put(f"{own}present", "yes", lease)])

    def close(self) -> None:
        self._requests.close()
        self._watch.close()

    def _call(self, path: str, **request: Any) -> dict[str, Any]:
        self._requests.request("POST", f"/v3/{path}", json.dumps(request))
        response = self._requests.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise RuntimeError(f"etcd's {path} failed: {response.read()!r}")
        return json.load(response)

    def take_orders(self, count: int) -> None:
        """Waits for that many new ones."""
        while count > 0:
            for event in json.loads(self._events.readline())["result"].get("events", []):
                key = base64.b64decode(event["kv"]["key"]).decode()
                _, node, kind, name = key.removeprefix(self._prefix).split("/")
                if kind == "run" and int(event["kv"]["version"]) == 1:
                    self._orders[node].append(name)
                    count -= 1

    def end_tasks(self, count: int) -> None:
        """The next node in turn ends its oldest, and waits for as many orders."""
        node = self._turns[0]
        self._turns.rotate(-1)
        now = time.time_ns() // 1000
        report = json.dumps({"pid": 1, "started": now,
                             "outcome": {"reason": "exited", "exit_code": 0, "ended": now}})
        self._call("kv/txn", success=[
            _put(f"{self._prefix}from/{node}/run/{self._orders[node].pop(0)}", report)
            for _ in range(count)])
        self.take_orders(count)
