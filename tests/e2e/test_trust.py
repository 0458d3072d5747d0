"""The installed service is root, and gives an ordinary user nothing that they did not have."""

import contextlib
import json
import os
import socket
from pathlib import Path

from harness import User, wait_until
from tasks import python, run_to_end, shell


def test_a_task_has_its_submitters_identity_and_nothing_more(service, alice):
    without_research = User("alice", alice.uid, alice.gid, (alice.gid,))
    for user in (alice, without_research):
        _, output = run_to_end(service, "cat", "/proc/self/status", user=user)
        status = {name: value.split() for name, _, value in
                  (line.partition(":") for line in output.splitlines())}
        assert status["Uid"] == [str(user.uid)] * 4 and status["Gid"] == [str(user.gid)] * 4
        assert sorted(map(int, status["Groups"])) == sorted(user.groups)
        assert [int(status[name][0], 16) for name in ("CapPrm", "CapEff", "CapAmb")] == [0, 0, 0]


def test_paths_are_opened_with_the_users_rights(service, bob):
    private = service.work / "private"
    private.mkdir(0o700)
    (private / "program").write_text("#!/bin/sh\n")
    (private / "program").chmod(0o755)
    precious = service.directory / "precious"
    precious.write_text("root's own")
    (service.work / "link").symlink_to(precious)
    for command, change in [("true", {"output": str(precious)}), ("true", {"error": "link"}),
                            ("true", {"output": "private/new"}),
                            ("true", {"directory": str(private), "output": "/dev/null"}),
                            ("private/program", {})]:
        with service.connect(bob) as connection:
            job = connection.call("Submit", command=[command], environment=["PATH=/usr/bin"],
                                  **{"directory": str(service.work), **change})["id"]
            outcome = connection.call("Wait", id=job)
        assert outcome["reason"] == "launch-failed" and "Permission denied" in outcome["message"]
    assert precious.read_text() == "root's own" and os.listdir(private) == ["program"]


def test_the_loaders_variables_reach_only_the_users_own_program(service, bob):
    """With LD_DEBUG, each program that is started with the job's environment leaves a file."""
    variables = {"LD_PRELOAD": "libz.so.1", "LD_DEBUG": "files",
                 "LD_DEBUG_OUTPUT": f"{service.work}/loaded"}
    with service.connect(bob) as connection:
        job = connection.call("Submit", command=["/bin/true"], directory=str(service.work),
                              environment=[f"{name}={text}" for name, text in variables.items()])
    pid = service.wait_ended(job["id"])["pid"]
    (trace,) = service.work.glob("loaded.*")
    assert (trace.name, trace.stat().st_uid) == (f"loaded.{pid}", bob.uid)
    assert "libz.so.1" in trace.read_text() and "capsched" not in trace.read_text()


def test_a_task_can_neither_leave_its_cgroup_nor_raise_its_limits(service, bob):
    _, output = run_to_end(service, "--mem", "100M", *python(
        "seen, writable = 0, []\n"
        "for root, _, names in os.walk('/sys/fs/cgroup'):\n"
        "    if 'capsched' in root or root.count('/') <= 4:\n"
        "        seen += 'queues' in root\n"
        "        writable += [f'{root}/{name}' for name in [*names, '.'] if name not in\n"
        "                     ('cgroup.event_control',) and os.access(f'{root}/{name}', os.W_OK)]\n"
        "print(seen > 0, writable)"), user=bob)
    assert output == "True []\n"


def test_another_user_can_read_neither_the_environment_nor_the_state(service, alice, bob):
    job = service.submit("sleep", 1000, user=alice, env={"SECRET": "hunter2"})
    pid = service.wait_running(job)["pid"]
    wait_until(lambda: b"hunter2" in Path(f"/proc/{pid}/environ").read_bytes(), "the exec")
    _, output = run_to_end(service, *shell(
        f"cat /proc/{pid}/environ; ls {service.state}; capsched show --json {job}"), user=bob)
    assert output.count("Permission denied") == 2 and '"alice"' in output
    assert "hunter2" not in output + json.dumps(service.journal())


def test_one_users_flood_holds_up_neither_anothers_job_nor_a_reclaim(service, alice, bob):
    service.reload("[node]\ncpus = 2\n[defaults]\nreclaim-within = 0\n[queue a]\n[queue b]\n")
    borrower = service.submit("-q", "b", "--array", "1-2", "sleep", 1000, user=bob)
    service.wait_running(borrower, 2)
    calls = b'{"method":"io.capsched.GetMetrics"}\0' * 100000
    with contextlib.ExitStack() as stack:
        flood: list[socket.socket] = [stack.enter_context(service.connect(bob)).socket
                                      for _ in range(50)]
        for each in flood:
            each.setblocking(False)
            assert each.send(calls) < len(calls)
        service.cli("run", "-q", "a", "true", user=alice)
    assert service.task(borrower, 2)["attempts"][0]["reason"] == "reclaimed"
