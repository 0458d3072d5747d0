"""What runs outside capsched is counted. The service's tests use a real sshd and logind."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from harness import systemctl, wait_until
from logins import Logins, holder_command, properties_left, read_line

MIB = 1 << 20
COUNTING = "[node]\ncpus = 4\nmemory = 4G\noutside-use = yes\n"
QUEUES = """
[queue research]
default-for = @research
[queue teaching]
units = notebook-*.service notebook-*.scope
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
    afterwards.callback(unit.kill)
    afterwards.callback(systemctl, "stop", name, check=False)
    return int(read_line(unit, name))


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
    read_line(held, "the holder")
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


def metric(client, name):
    [line] = [line for line in client.cli("metrics").stdout.splitlines()
              if line.startswith(f"capsched_{name} ")]
    return float(line.split()[-1])


def check_shown(service):
    """That alice has at least 190 MiB and some CPU in the queue `research`."""
    [queue] = [each for each in service.json("queues") if each["path"] == "research"]
    assert queue["outside"]["memory"] >= 190 * MIB and queue["outside"]["cpus"] > 0
    assert queue["used"]["memory"] == 0
    assert re.search(r"research .*\[o+", service.cli("queues", env={"LC_ALL": "C"}).stdout)
    assert re.search(r"alice +user .*CPU.* memory", service.cli("queues", "research").stdout)
    [usage] = service.json("usage", "--user", "alice")
    assert usage["queue"] == "research" and usage["outside_seconds"]["cpus"] > 0
    assert metric(service, 'queue_outside_memory_bytes{queue="research"}') >= 190 * MIB
    assert metric(service, 'outside_holder_memory_bytes'
                           '{queue="research",kind="user",name="alice"}') >= 190 * MIB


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
    logins.run(alice, "systemd-run --user --quiet --scope --unit=notebook-2 "
               f"{shlex.join(holder_command(100))} &")
    assert wait_for_holder(service, "alice", 190)["queue"] == "research"
    logins.hold(bob, 50)
    assert wait_for_holder(service, "bob", 40)["queue"] is None
    wait_until(lambda: holders(service)["alice"]["used"]["cpus"] >= 0.2, "her CPU use to show")
    check_shown(service)

    # Neither the page cache nor a task is outside use, but a file in tmpfs is.
    before = outside_memory(service)
    afterwards.callback(subprocess.run, ["rm", "-f", "/dev/shm/held"])
    logins.run(bob, "cat /usr/lib/*/lib*.so.* | head -c 200M >/dev/null; echo")
    job = service.submit("-q", "teaching", "--mem", "400M", *holder_command(300))
    wait_until(lambda: service.wait_running(job) and service.output(job), "the task's memory")
    logins.run(bob, "head -c 100M /dev/zero >/dev/shm/held; echo")
    assert wait_for_holder(service, "bob", 140)["used"]["memory"] < 220 * MIB
    assert outside_memory(service) - before < 220 * MIB


def test_a_job_waits_for_a_logins_memory(guest, service, alice, bob, afterwards):
    service.reload("[queue ours]\ncapacity = 100%\ndefault-for = bob\nreclaim-within = 1s\n"
                   "grace = 0s\n[queue theirs]\ncapacity = 0%\ndefault-for = alice\n"
                   "[node]\nreserved-memory = 128M\n")
    pid = afterwards.enter_context(Logins(service.directory)).hold(alice, 500)
    job = service.submit("--mem", f"{available_mebibytes() + 100}M", "true", user=bob)
    wait_until(lambda: re.search(r"alice uses 5\d\d(\.\d+)?M.* outside capsched",
                                 " ".join(service.cli("why", job).stdout.split())),
               "`why` to name her and the amount")
    [missed] = wait_until(lambda: service.journal("CAPSCHED_EVENT=deadline-missed"), "the miss")
    assert missed["CAPSCHED_REASON"] == "outside-use"
    assert metric(service, 'queue_missed_deadlines_for_outside_total{queue="ours"}') == 1
    assert service.job(job)["state"] == "waiting"
    doctor = " ".join(service.cli("doctor", check=False).stdout.split())
    is_enforced = guest == "v2"
    assert ("nothing outside capsched is held to its queue's share" in doctor) != is_enforced
    assert bool(properties_left()) == is_enforced
    os.kill(pid, signal.SIGTERM)  # this raises if it has been killed
    service.wait_state(job, "succeeded")


def test_no_task_starts_in_memory_that_was_taken_while_the_agent_slept(guest, service, afterwards):
    start_unit(afterwards, "database.service", 500)
    job = service.submit("--mem", f"{available_mebibytes() + 200}M", "true")
    for _ in range(2):
        wait_until(lambda: "outside capsched" in service.cli("why", job).stdout, "the cause")
        assert service.job(job)["state"] == "waiting"
        service.restart()  # its first pass must know too
    systemctl("stop", "database.service")
    service.wait_state(job, "succeeded")
