"""The socket, with clients that are careless, slow or greedy."""

import contextlib
import json
import re
import resource
import socket
import struct
from pathlib import Path

import pytest

from harness import VarlinkError, wait_until

FOREVER = ["sleep", "1000"]


def refusal(agent, method, /, **parameters):
    with pytest.raises(VarlinkError) as caught:
        agent.call(method, **parameters)
    return caught.value.name.rpartition(".")[2], caught.value.parameters.get("message", "")


def describe(agent):
    return agent.call("org.varlink.service.GetInterfaceDescription",
                      interface="io.capsched")["description"]


def declared(text, keyword):
    """Each method's parameters or each type's members, by name."""
    text = re.sub(r"#.*", "", text)
    text = re.sub(r": \??\([^()]*\)", ": inline", text)
    return {name: set(re.findall(r"(\w+):", members))
            for name, members in re.findall(keyword + r" (\w+) ?\(([^()]*)\)", text)}


def test_every_declared_method_takes_every_declared_parameter(agent):
    assert "io.capsched" in agent.call("org.varlink.service.GetInfo")["interfaces"]
    methods = declared(describe(agent), "method")
    assert len(methods) > 20
    for method, parameters in methods.items():
        # Unknown names are looked for first, in order, so the last one must be the first found.
        error = refusal(agent, method, **dict.fromkeys(sorted(parameters), 0), surplus=1)
        assert error == ("InvalidParameter", error[1]) and "no `surplus`" in error[1], method


def test_replies_have_only_declared_members(agent):
    job = agent.submit("--array", "1-2", *FOREVER)
    agent.wait_running(job, 2)
    types = declared(describe(agent), "type")
    record, detail = agent.job(job), agent.call("GetQueue", path="default")
    for name, value in {
            "Job": record, "Task": record["tasks"][0], "Array": record["array"],
            "Attempt": record["tasks"][0]["attempts"][0], "Queue": detail["queue"],
            "QueueSettings": detail["settings"], "QueueUser": detail["users"][0],
            "Node": agent.call("ListNodes")["nodes"][0],
            "Operation": agent.call("GetHealth")["operations"][0],
            "Ability": agent.call("GetAbilities")["abilities"][0]}.items():
        assert set(value) <= types[name], name
        missing = {each for each in types[name] - set(value)
                   if not each.startswith(("after", "limit_signal"))}
        assert missing <= {"keep_going", "notify", "notify_to",
                           "next_task", "used", "before_cluster", "next", "indices", "singleton",
                           "start_at", "reclaim_signal", "labels"}, name


def test_nodes_name_the_tasks_that_have_gpus(start_agent):
    agent = start_agent("[node]\ncpus = 4\nmemory = 4G\nresource.gpu = 2\n")
    agent.wait_running(agent.submit(*FOREVER))
    job = agent.submit("--gpus", 2, "--time", "1h", *FOREVER)
    attempt = agent.wait_running(job)
    (task,) = agent.call("ListNodes", with_gpu_tasks=True)["gpu_tasks"]
    assert set(task) == declared(describe(agent), "type")["GpuTask"]
    assert [task[member] for member in ("job", "amount", "node", "started", "time_limit")] == \
        [job, 2, attempt["node"], attempt["started"], 3600]
    assert agent.call("GetHealth")["started"] < attempt["started"]


def test_pipelined_calls_are_answered_in_order(agent):
    agent.call("Drain")
    submit = {"command": ["true"], "directory": "/"}
    with agent.connect() as connection:
        for _ in range(100):
            connection.send("Submit", submit)
            connection.send("Nonsense")
        connection.send("Submit", submit, oneway=True)
        connection.send("ListJobs")
        connection.socket.shutdown(socket.SHUT_WR)
        for job in range(1, 101):
            assert connection.receive()["parameters"]["id"] == job
            assert connection.receive()["error"] == "org.varlink.service.MethodNotFound"
        assert len(connection.receive()["parameters"]["jobs"]) == 101
        with pytest.raises(ConnectionError):
            connection.receive()


def test_a_token_makes_one_job_also_across_a_restart(agent):
    job = agent.submit_raw(*FOREVER, token="once")
    assert agent.submit_raw(*FOREVER, token="once") == job
    agent.kill()
    agent.start()
    assert agent.submit_raw(*FOREVER, token="once") == job
    assert agent.submit_raw(*FOREVER, token="twice") == job + 1


def test_wait_streams_progress(agent):
    job = agent.submit("--array", "1-2", *FOREVER)
    with agent.connect() as connection:
        connection.send("Wait", {"id": job}, more=True)
        agent.call("Cancel", id=job, task=1, now=True)
        wait_until(lambda: connection.receive()["parameters"]["task_counts"]["cancelled"] == 1)
        agent.call("Cancel", id=job, now=True)
        last = wait_until(lambda: (reply := connection.receive()).get("continues") is None
                          and reply)
    assert last["parameters"]["state"] == "cancelled"


def test_bad_requests_name_their_fault_and_make_no_job(agent):
    good = {"command": ["true"], "directory": "/"}
    for change, error, words in [
        ({"uid": 0}, "InvalidParameter", "`uid`"),
        ({"user": "root"}, "InvalidParameter", "`user`"),
        ({"command": "true"}, "InvalidParameter", "array of strings"),
        ({"command": []}, "InvalidParameter", "empty"),
        ({"command": [""]}, "InvalidRequest", "empty"),
        ({"directory": "here"}, "InvalidRequest", "absolute"),
        ({"environment": ["PATH"]}, "InvalidRequest", "NAME=VALUE"),
        ({"resources": {"cpus": 0}}, "InvalidRequest", "cpus"),
        ({"resources": {"cpus": -1}}, "InvalidRequest", "cpus"),
        ({"resources": {"memory": "4G"}}, "InvalidRequest", "memory"),
        ({"resources": {"memory": 1e30}}, "Refused", "memory"),
        ({"time_limit": -1}, "InvalidParameter", "time_limit"),
        ({"time_limit": 1e300}, "InvalidParameter", "time_limit"),
        ({"warn_signal": 1000}, "InvalidParameter", "warn_signal"),
        ({"on_reclaim": "shrug"}, "InvalidRequest", "requeue, cancel or suspend"),
        ({"array": {"first": 2, "last": 1}}, "InvalidRequest", "before its first"),
        ({"array": {"first": 1, "last": 2, "step": 0}}, "InvalidParameter", "step"),
        ({"attached": True}, "InvalidRequest", "standard streams"),
        ({"array": {"first": 0, "last": 1000000}}, "LimitExceeded", "limit of 1000000"),
        ({"name": "x" * 257}, "LimitExceeded", "limit of 256"),
        ({"environment": ["A=" + "x" * (1 << 20)]}, "LimitExceeded", "limit of 1048576"),
        ({"name": "x" * 256, "output": "%x" * 2000}, "LimitExceeded", "limit of 4095"),
        ({"command": ["x"] * 100001}, "LimitExceeded", "limit of 100000"),
        ({"command": [{}] * 1001}, "LimitExceeded", "limit of 100000"),
        ({"after": [1] * 1001}, "LimitExceeded", "limit of 1000"),
    ]:
        name, message = refusal(agent, "Submit", **{**good, **change})
        assert name == error and words in message, (change.keys(), name, message)
    assert agent.call("ListJobs", all=True)["jobs"] == []


def test_a_message_that_cannot_be_read_is_refused_and_the_next_is_served(agent):
    with agent.connect() as connection:
        for message, words in [(b"", "not a JSON"), (b"[1]", "not a JSON"), (b"{", "not a JSON"),
                               (b'{"method":"\xff"}', "UTF-8"), (b"{}", "method's name"),
                               (b'{"method":"a","method":"b"}', "distinct"),
                               (b'{"a":' + b"[" * 100000, "32 levels")]:
            connection.send_bytes(message + b"\0")
            assert words in connection.receive()["parameters"]["message"]
        assert connection.call("ListNodes")["nodes"]


def test_an_endless_request_is_cut_off_at_its_limit(agent):
    with agent.connect() as connection:
        with contextlib.suppress(ConnectionError):
            connection.send_bytes(b" " * (9 << 20))
        assert "limit of 8 MiB" in connection.receive()["parameters"]["message"]


def test_half_sent_requests_are_bounded_for_each_user(agent):
    with contextlib.ExitStack() as stack:
        with pytest.raises(ConnectionError):
            for _ in range(12):
                last = stack.enter_context(agent.connect())
                last.send_bytes(b" " * (7 << 20))
        assert "limit of 64 MiB" in last.receive()["parameters"]["message"]
    wait_until(lambda: agent.answers(), "the agent to serve again")


def test_clients_that_stall_or_never_read_hold_up_nobody(agent):
    call = json.dumps({"method": "io.capsched.ListQueues"}).encode() + b"\0"
    with agent.connect() as stalled, agent.connect() as deaf:
        stalled.send_bytes(call[:10])
        deaf.socket.setblocking(False)
        sent = 0
        with pytest.raises(BlockingIOError):
            while sent < 64 << 20:
                sent += deaf.socket.send(call * 1000)
        agent.cli("run", "true")


def test_clients_that_leave_leave_nothing_behind(agent):
    job = agent.submit(*FOREVER)
    agent.wait_running(job)

    def sockets():
        links = []
        for fd in Path(f"/proc/{agent.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                links.append(str(fd.readlink()))
        return sum(link.startswith("socket:") for link in links)

    before = sockets()
    for method, parameters in [("Wait", {"id": job}), ("GetJob", {"id": job}), ("Reload", {})] * 9:
        with agent.connect() as connection, socket.socket(socket.AF_UNIX) as gift:
            connection.send(method, parameters, fds=[gift.fileno()] * 5, more=True)
    assert agent.answers()
    wait_until(lambda: sockets() <= before, "the connections and their descriptors to go")


@pytest.mark.parametrize("before", [b"", b'{"method":"io.capsched.Wait","parameters":{"id":1}}\0'],
                         ids=["received", "left unread"])
def test_a_descriptor_that_will_not_close_holds_up_nobody(agent, before):
    agent.submit(*FOREVER)
    with socket.create_server(("127.0.0.1", 0)) as never_reads:
        with agent.connect() as connection:
            connection.send_bytes(before)
            assert agent.answers()
            with socket.create_connection(never_reads.getsockname()) as lingering:
                lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 999))
                lingering.setblocking(False)
                with contextlib.suppress(BlockingIOError):
                    while True:
                        lingering.send(bytes(1 << 16))
                connection.send_bytes(b" ", [lingering.fileno()])
        agent.cli("wait", agent.submit("true"))


def test_attached_jobs_are_bounded_for_each_user(agent):
    agent.call("Drain")
    with agent.connect() as connection, open("/dev/null") as null:
        for _ in range(1025):
            connection.send("Submit", {"command": ["true"], "directory": "/", "attached": True},
                            fds=[null.fileno()] * 3)
            last = connection.receive()
    assert "limit of 1024 attached jobs" in last["parameters"]["message"]


def test_bytes_that_are_not_utf8_reach_the_task_unchanged(agent):
    word = b"caf\xe9 \xee\xbe\x80 \xf0\x9f"
    job = agent.submit("printf", "%s", word)
    agent.cli("wait", job)
    assert Path(agent.task(job)["output"]).read_bytes() == word


def test_a_name_cannot_forge_a_line_in_the_log(agent):
    agent.cli("wait", agent.submit("-J", "x\ncapschedd: forged \x1b[2J", "true"))
    wait_until(lambda: "succeeded" in agent.log(), "the log")
    agent.wait_logged("x\\ncapschedd: forged \\x1b[2J")
    assert "\x1b" not in agent.log()


def test_one_user_cannot_touch_or_read_anothers_job(agent, alice, bob):
    job = agent.submit(*FOREVER, user=alice, env={"SECRET": "hunter2"})
    pid = agent.wait_running(job)["pid"]
    with agent.connect(bob) as connection:
        for method, more in [("Cancel", {}), ("Hold", {}), ("Release", {}), ("Suspend", {}),
                             ("Resume", {}), ("Retry", {}), ("Attach", {}),
                             ("Signal", {"signal": 9}), ("Update", {"priority": 1})]:
            with pytest.raises(VarlinkError, match="NotPermitted"):
                connection.call(method, id=job, **more)
        for method in ("Reload", "Drain", "Undrain"):
            with pytest.raises(VarlinkError, match="NotPermitted"):
                connection.call(method)
        seen = connection.call("GetJob", id=job)["job"]
    assert "command" not in seen and seen["tasks"][0]["output"] is None
    assert "hunter2" not in json.dumps(agent.job(job))
    assert all(path.stat().st_mode & 0o077 == 0 for path in agent.state.glob("jobs.db*"))
    assert agent.wait_running(job)["pid"] == pid


def test_a_users_token_and_connections_are_their_own(agent, alice, bob):
    submit = {"command": FOREVER, "directory": str(agent.work), "token": "same"}
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        his = [stack.enter_context(agent.connect(bob)) for _ in range(1025)]
        assert "limit of 1024 connections" in his[-1].receive()["parameters"]["message"]
        with agent.connect(alice) as hers:
            assert his[0].call("Submit", **submit)["id"] != hers.call("Submit", **submit)["id"]
