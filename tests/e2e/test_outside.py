"""What runs outside capsched is counted. The service's tests use a real sshd and logind."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from harness import systemctl, wait_until
from logins import Logins, holder_command

MIB = 1 << 20
COUNTING = "[node]\ncpus = 4\nmemory = 4G\noutside-use = yes\n"
QUEUES = """
[queue research]
default-for = @research
[queue teaching]
units = notebook-*.service
"""


def node_of(client):
    return client.call("ListNodes")["nodes"][0]


def holders(client):
    return {each["name"]: each for each in node_of(client)["outside_holders"]}


def wait_for_holder(client, name, mebibytes):
    def has_it():
        holder = holders(client).get(name)
        return holder if holder and holder["used"]["memory"] >= mebibytes * MIB else None

    return wait_until(has_it, f"{name} to hold {mebibytes} MiB")


def outside_memory(client):
    return node_of(client)["outside"]["memory"]


def available_mebibytes():
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) // 1024


def start_unit(afterwards, name, mebibytes, *options):
    """Returns once it has the memory."""
    unit = afterwards.enter_context(subprocess.Popen(
        ["systemd-run", "--quiet", "--pipe", "--collect", f"--unit={name}", *options,
         *holder_command(mebibytes)], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE))
    afterwards.callback(systemctl, "stop", name, check=False)
    return int(unit.stdout.readline())


@pytest.fixture
def v2(guest):
    if guest != "v2":
        pytest.skip("needs cgroup v2")


def test_a_private_agent_counts_only_when_told_to(agent):
    assert agent.enforcement("outside-use") == "nothing" and holders(agent) == {}
    agent.reload(COUNTING)
    wait_for_holder(agent, "system", 1)
    assert agent.enforcement("outside-use") == "agent"
    agent.reload("")
    wait_until(lambda: not holders(agent), "the holders to go")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
@pytest.mark.parametrize("clustered", [False, True])
def test_without_cgroups_processes_are_counted_by_user(start_agent, start_etcd, afterwards,
                                                       clustered):
    etcd = start_etcd() if clustered else None
    uid = 54321 + clustered
    held = afterwards.enter_context(subprocess.Popen(
        ["/usr/bin/python3", *holder_command(100)[1:]], user=uid, stdout=subprocess.PIPE))
    afterwards.callback(held.kill)
    held.stdout.readline()
    agent = start_agent(COUNTING, fallback=True, start=False)
    if etcd:
        agent.write_drop_in("20-cluster", f"[cluster]\netcd = {etcd.endpoints[0]}\n"
                                          "allow-plain-http = yes\n")
    agent.start()
    holder = wait_for_holder(agent, str(uid), 80)
    assert (holder["kind"], holder["queue"]) == ("user", None)
    assert holder["used"]["memory"] < 120 * MIB
    held.kill()
    wait_until(lambda: str(uid) not in holders(agent), "the user to go")


def test_each_holder_counts_toward_its_queue(v2, service, alice, bob, afterwards):
    service.reload(QUEUES)
    assert service.enforcement("outside-use") == "kernel"
    start_unit(afterwards, "notebook-1.service", 100, "--slice=hub-deep.slice")
    assert wait_for_holder(service, "notebook-1.service", 90)["queue"] == "teaching"
    start_unit(afterwards, "database.service", 100)
    assert wait_for_holder(service, "database.service", 90)["queue"] is None

    logins = afterwards.enter_context(Logins(service.directory))
    logins.hold(alice, 100, spins=True)
    # A unit of her own is hers, whatever she calls it.
    logins.run(alice, "systemd-run --user --quiet --pipe --unit=notebook-2 "
               f"{shlex.join(holder_command(100))} </dev/null &")
    assert wait_for_holder(service, "alice", 190)["queue"] == "research"
    logins.hold(bob, 50)
    assert wait_for_holder(service, "bob", 40)["queue"] is None
    wait_until(lambda: holders(service)["alice"]["used"]["cpus"] >= 0.2, "her CPU use to show")

    # Neither the page cache nor a task is outside use, but a file in tmpfs is.
    before = outside_memory(service)
    afterwards.callback(subprocess.run, ["rm", "-f", "/dev/shm/held"])
    logins.run(bob, "cat /usr/lib/*/lib*.so.* | head -c 200M >/dev/null; echo")
    job = service.submit("-q", "teaching", "--memory", "400M", *holder_command(300))
    wait_until(lambda: service.wait_running(job) and service.output(job), "the task's memory")
    logins.run(bob, "head -c 100M /dev/zero >/dev/shm/held; echo")
    assert wait_for_holder(service, "bob", 140)["used"]["memory"] < 220 * MIB
    assert outside_memory(service) - before < 220 * MIB


def test_a_job_waits_for_a_logins_memory(v2, service, alice, afterwards):
    logins = afterwards.enter_context(Logins(service.directory))
    pid = logins.hold(alice, 500)
    job = service.submit("--memory", f"{available_mebibytes() + 200}M", "true")
    wait_until(lambda: "alice" in service.cli("why", job).stdout, "`why` to name her")
    assert service.job(job)["state"] == "waiting"
    os.kill(pid, signal.SIGTERM)  # this raises if it has been killed
    service.wait_state(job, "succeeded")


def test_no_task_starts_in_memory_that_was_taken_while_the_agent_slept(guest, service, afterwards):
    start_unit(afterwards, "database.service", 500)
    job = service.submit("--memory", f"{available_mebibytes() + 200}M", "true")
    for _ in range(2):
        wait_until(lambda: "outside capsched" in service.cli("why", job).stdout, "the cause")
        assert service.job(job)["state"] == "waiting"
        service.restart()  # its first pass must know too
    systemctl("stop", "database.service")
    service.wait_state(job, "succeeded")
