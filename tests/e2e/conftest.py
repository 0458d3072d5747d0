"""Fixtures and options. See docs/testing.md."""

# The pytest of Debian 11 lacks some of the types.
from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterator, Optional

import pytest

import gpus
from etcd_driver import Driver
from harness import IN_GUEST, Agent, Client, Cluster, Etcd, Network, Service, User
from harness.machine import SWAP_FILE, Programs
from harness.network import require_networks

ROOT = Path(__file__).resolve().parents[2]
GUEST_FIXTURES = {"guest", "service", "alice", "bob"}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--build-dir", type=Path, default=ROOT / "build",
                     help="where the programs were built")
    parser.addoption("--installed", type=Path, metavar="PREFIX",
                     help="test the programs installed there instead")
    parser.addoption("--clustered", action="store_true",
                     help="make each private agent a cluster of one, with an etcd of its own")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if item.get_closest_marker("needs") or GUEST_FIXTURES & set(item.fixturenames):
            item.add_marker("guest")
        if "point" in item.fixturenames:
            item.add_marker("crash")
    if not IN_GUEST:
        spread_slow_tests(items)


def spread_slow_tests(items: list[pytest.Function]) -> None:
    """Tests with an etcd wait for its leases. Workers take tests in runs, so these are spread over
    the first three quarters, or one worker would get them all and finish last."""
    slow = [item for item in items if {"start_cluster", "connect"} & set(item.fixturenames)]
    quick = [item for item in items if item not in slow]
    place = {item: i / len(quick) for i, item in enumerate(quick)}
    place |= {item: 0.75 * i / len(slow) for i, item in enumerate(slow)}
    items.sort(key=place.__getitem__)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Iterator[None]:
    """Shows the agents' logs beside a failure."""
    outcome: Any = yield
    report = outcome.get_result()
    if report.failed and report.when == "call":
        for client in getattr(item, "clients", []):
            whose = getattr(client, "name", "the agent")
            report.sections.append((f"The end of {whose}'s log", client.log()[-8000:]))


@pytest.fixture(scope="session")
def programs(request: pytest.FixtureRequest) -> Iterator[Programs]:
    if prefix := request.config.getoption("installed"):
        yield Programs.installed(prefix)
        return
    with tempfile.TemporaryDirectory(prefix="capsched-programs-") as copies:
        yield Programs.copied(request.config.getoption("build_dir"), Path(copies))


@pytest.fixture(scope="session")
def previous_programs() -> Iterator[Programs]:
    """Those of the last release. To upgrade an agent, set its `programs` and restart it."""
    built = Path(os.environ.get("CAPSCHED_PREVIOUS") or ROOT / "build/previous")
    if not (built / "capschedd").exists():
        pytest.skip("needs the last release: run tests/build-previous in a clone with its history")
    with tempfile.TemporaryDirectory(prefix="capsched-previous-") as copies:
        yield Programs.copied(built, Path(copies))


@pytest.fixture
def afterwards() -> Iterator[contextlib.ExitStack]:
    """What is done after the test, last first."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def adopt(request: pytest.FixtureRequest,
          afterwards: contextlib.ExitStack) -> Callable[[Client], None]:
    """Closes a client after the test."""
    request.node.clients = []

    def add(client: Client) -> None:
        request.node.clients.append(client)
        afterwards.callback(client.close)

    return add


def require_marked(request: pytest.FixtureRequest, client: Client) -> None:
    for marker in request.node.iter_markers("needs"):
        client.require(*marker.args, **marker.kwargs)


@pytest.fixture
def offline(programs: Programs, adopt: Callable[[Client], None]) -> Client:
    """The command line with no agent behind it."""
    client = Client(programs)
    adopt(client)
    return client


@pytest.fixture
def start_agent(request: pytest.FixtureRequest, programs: Programs, start_etcd: Callable[..., Etcd],
                adopt: Callable[[Client], None]) -> Callable[..., Agent]:
    """Starts private agents. With `fallback`, one runs as a user who was handed no cgroup."""
    def start_one(config: str = "", *, fallback: bool = False, user: Optional[User] = None,
                  env: Optional[dict[str, str]] = None, start: bool = True,
                  programs: Programs = programs) -> Agent:
        fallback = fallback or bool(request.node.get_closest_marker("fallback"))
        if fallback and not user and os.geteuid() == 0:
            user = User.named("nobody")
        agent = Agent(programs, config, user, env)
        if request.config.getoption("clustered"):
            agent.write_drop_in("20-cluster", f"[cluster]\netcd = {start_etcd().endpoints[0]}\n"
                                              "allow-plain-http = yes\n")
        adopt(agent)
        if start:
            agent.start()
            require_marked(request, agent)
            if fallback:
                agent.require("containment", by="agent")
        return agent

    return start_one


@pytest.fixture
def agent(start_agent: Callable[..., Agent]) -> Agent:
    """A private agent with 4 CPUs, 4 GiB and the one queue `default`."""
    return start_agent()


@pytest.fixture
def start_network(afterwards: contextlib.ExitStack) -> Callable[[], Network]:
    def start_one() -> Network:
        require_networks()
        return afterwards.enter_context(contextlib.closing(Network()))

    return start_one


@pytest.fixture
def start_etcd(afterwards: contextlib.ExitStack) -> Callable[..., Etcd]:
    """Takes the arguments of Etcd. With none, it is one member on loopback."""
    def start_one(*arguments: Any, **options: Any) -> Etcd:
        started = afterwards.enter_context(contextlib.closing(Etcd(*arguments, **options)))
        started.start()
        return started

    return start_one


@pytest.fixture
def connect(request: pytest.FixtureRequest,
            afterwards: contextlib.ExitStack) -> Callable[..., Driver]:
    """Starts the agent's etcd client by itself. Takes the arguments of Driver but the first."""
    program = request.config.getoption("build_dir").resolve() / "tests/etcd/driver"
    if not program.exists():
        pytest.skip(f"needs {program}: make test-programs")
    return lambda *arguments, **options: afterwards.enter_context(
        contextlib.closing(Driver(program, *arguments, **options)))


@pytest.fixture
def start_cluster(programs: Programs, adopt: Callable[[Client], None],
                  start_network: Callable[[], Network],
                  start_etcd: Callable[..., Etcd]) -> Iterator[Callable[..., Cluster]]:
    """Agents and an etcd of one member, on loopback. With `isolated`, etcd has three, and each
    member and each agent has a network namespace of its own."""
    with contextlib.ExitStack() as before_the_agents_close:
        def start_one(config: str = "", *, nodes: int = 3, isolated: bool = False,
                      tls: bool = False) -> Cluster:
            network = start_network() if isolated else None
            etcd = start_etcd(3 if isolated else 1, network, tls)
            cluster = Cluster(programs, etcd, network, config, adopt)
            before_the_agents_close.callback(cluster.end_jobs)
            for _ in range(nodes):
                cluster.add_node()
            cluster.wait_formed()
            return cluster

        yield start_one


@pytest.fixture
def guest() -> str:
    """The guest's cgroup layout: v2, v1 or hybrid."""
    if not IN_GUEST:
        pytest.skip("needs the guest: make test-vm")
    return IN_GUEST


@pytest.fixture
def alice(guest: str) -> User:
    """An ordinary user, in the group `research`."""
    return User.named("alice")


@pytest.fixture
def bob(guest: str) -> User:
    return User.named("bob")


@pytest.fixture
def service(request: pytest.FixtureRequest, guest: str, programs: Programs,
            adopt: Callable[[Client], None]) -> Service:
    """The installed service, started with the shipped configuration and no jobs."""
    installed = Service(programs)
    adopt(installed)
    installed.start_afresh()
    require_marked(request, installed)
    return installed


@pytest.fixture
def add_swap(guest: str) -> Iterator[Callable[[str], None]]:
    if guest != "v2":
        pytest.skip("needs the memory controller of cgroup v2")

    def add(size: str) -> None:
        subprocess.run(f"umask 077; fallocate -l {size} {SWAP_FILE} && mkswap -q {SWAP_FILE} && "
                       f"swapon {SWAP_FILE}", shell=True, check=True)

    yield add
    if SWAP_FILE.exists():
        subprocess.run(["swapoff", SWAP_FILE], check=True)
        SWAP_FILE.unlink()


@pytest.fixture
def driver(guest: str, afterwards: contextlib.ExitStack) -> gpus.Driver:
    subprocess.run(["mount", "-t", "tmpfs", "none", gpus.Driver.top.parent], check=True)
    afterwards.callback(subprocess.check_call, ["umount", "--lazy", gpus.Driver.top.parent])
    return gpus.Driver(afterwards)
