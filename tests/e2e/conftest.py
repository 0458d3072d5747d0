"""Fixtures and options. See docs/testing.md."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterator, Optional

import pytest

from harness import IN_GUEST, Agent, Client, Service, User
from harness.machine import Programs

ROOT = Path(__file__).resolve().parents[2]
GUEST_FIXTURES = {"guest", "service", "alice", "bob"}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--build-dir", type=Path, default=ROOT / "build",
                     help="where the programs were built")
    parser.addoption("--installed", type=Path, metavar="PREFIX",
                     help="test the programs installed there instead")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if item.get_closest_marker("needs") or GUEST_FIXTURES & set(item.fixturenames):
            item.add_marker("guest")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Iterator[None]:
    """Shows the agents' logs beside a failure."""
    outcome: Any = yield
    report = outcome.get_result()
    if report.failed and report.when == "call":
        for client in getattr(item, "clients", []):
            report.sections.append(("The end of the agent's log", client.log()[-8000:]))


@pytest.fixture(scope="session")
def programs(request: pytest.FixtureRequest) -> Iterator[Programs]:
    if prefix := request.config.getoption("installed"):
        yield Programs.installed(prefix)
        return
    with tempfile.TemporaryDirectory(prefix="capsched-programs-") as copies:
        yield Programs.copied(request.config.getoption("build_dir"), Path(copies))


@pytest.fixture
def adopt(request: pytest.FixtureRequest) -> Iterator[Callable[[Client], None]]:
    """Closes a client after the test."""
    request.node.clients = []
    with contextlib.ExitStack() as stack:
        def add(client: Client) -> None:
            request.node.clients.append(client)
            stack.callback(client.close)

        yield add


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
def start_agent(request: pytest.FixtureRequest, programs: Programs,
                adopt: Callable[[Client], None]) -> Callable[..., Agent]:
    """Starts private agents. With `fallback`, one runs as a user who was handed no cgroup."""
    def start_one(config: str = "", *, fallback: bool = False, user: Optional[User] = None,
                  env: Optional[dict[str, str]] = None, start: bool = True) -> Agent:
        fallback = fallback or bool(request.node.get_closest_marker("fallback"))
        if fallback and not user and os.geteuid() == 0:
            user = User.named("nobody")
        agent = Agent(programs, config, user, env)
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
