"""submit, wait and cancel."""

import json
import socket
import threading

import pytest

from harness import wait_until

# Runs until the test makes the file `go`.
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def request_of(client, *arguments, hang_ups=0):
    """The calls that a submission sends to a stand-in agent, which hangs up on the first few."""
    calls = []

    def serve(listener):
        while len(calls) <= hang_ups:
            with listener.accept()[0] as connection:
                data = b""
                while not data.endswith(b"\0") and (chunk := connection.recv(65536)):
                    data += chunk
                calls.append(json.loads(data[:-1])["parameters"])
                if len(calls) > hang_ups:
                    connection.sendall(b'{"parameters":{"id":7,"queue":"q","notes":["Mind."]}}\0')

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(client.socket))
        listener.listen()
        server = threading.Thread(target=serve, args=[listener], daemon=True)
        server.start()
        result = client.cli("submit", *arguments)
        server.join()
    client.socket.unlink()
    assert result.stdout == "7\n"
    assert result.stderr.endswith("capsched: Mind.\n")
    return calls


def test_every_job_option_reaches_the_agent(offline):
    words = """-q a -Jn -c 0.5 --mem=1G --vmem 2GiB --gpus 1/3 --resource Map_Slot=2 -t 1:30:00
        -a 0-90:10%4 -o out -e err --priority -5 --after 1,2 --after 3 --after-any 4 --retries 2
        --retry-mem 3G --no-preempt --on-reclaim suspend --warn-signal usr1 --exclusive
        ls --mem -h""".split()
    [request] = request_of(offline, *words)
    expected = {
        "command": ["ls", "--mem", "-h"], "queue": "a", "name": "n", "time_limit": 5400,
        "resources": {"cpus": 0.5, "memory": 2**30, "vmem": 2**31, "gpu": 0.333, "map-slot": 2},
        "array": {"first": 0, "last": 90, "step": 10, "at_once": 4}, "output": "out",
        "error": "err", "priority": -5, "after": [1, 2, 3], "after_any": [4], "retries": 2,
        "retry_memory": 3 * 2**30, "no_preempt": True, "on_reclaim": "suspend", "warn_signal": 10,
        "exclusive": True,
    }
    assert {key: request[key] for key in expected} == expected


def test_a_broken_call_is_repeated_with_its_token_and_a_new_job_gets_another(offline):
    first, repeated = request_of(offline, "true", hang_ups=1)
    assert first == repeated
    assert request_of(offline, "true")[0]["token"] != first["token"]


def test_a_job_runs_in_the_callers_surroundings(agent):
    (agent.work / "sub").mkdir()
    job = agent.submit("sh", "-c", 'pwd; umask; echo "$COLOUR"; printf %s "$0" | od -An -tx1',
                       b"\xff", cwd=agent.work / "sub", umask=0o027, env={"COLOUR": "red"})
    agent.cli("wait", job)
    assert agent.output(job).split() == [str(agent.work / "sub"), "0027", "red", "ff"]


def test_a_refusal_exits_1_and_prints_no_id(agent):
    result = agent.cli("submit", "--cpus", "64", "true", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "64" in result.stderr


def test_an_id_that_cannot_be_written_is_given_on_standard_error(agent):
    with open("/dev/full", "w") as full:
        result = agent.cli("submit", "true", stdout=full, check=False)
    assert result.returncode == 1
    assert "The job is queued, as 1," in result.stderr


def test_a_client_waits_for_an_agent_that_is_restarting(agent):
    agent.stop()
    submit = agent.popen("submit", "true")
    agent.start()
    assert submit.communicate()[0] == "1\n"


SCRIPT = """#!/bin/sh
# A comment, then options.
#CAPSCHED --name "two words" -c 2   # why two

#CAPSCHED --mem=64M
##CAPSCHED --mem=1T
echo "original $1"
"""


@pytest.mark.parametrize("text", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n"),
                                  SCRIPT.split("\n", 1)[1]], ids=["clean", "crlf", "no-shebang"])
def test_a_script_is_copied_and_its_options_yield_to_the_command_line(agent, text):
    script = agent.work / "job.sh"
    script.write_bytes(text.encode())
    first = agent.submit("sh", "-c", UNTIL_GO)
    job = agent.submit("--after", first, "-c", "1", "job.sh", "argument")
    script.write_text("#!/bin/sh\necho edited\n")
    (agent.work / "go").touch()
    agent.cli("wait", job)
    assert agent.output(job) == "original argument\n"
    record = agent.job(job)
    assert (record["name"], record["request"]) == ("two words", {"cpus": 1, "memory": 2**26})


def test_a_script_is_not_copied_when_on_the_path_or_asked_to_stay_in_place(offline):
    (offline.work / "tool").write_text("#!/bin/sh\n#CAPSCHED -J inside\n")
    (offline.work / "tool").chmod(0o755)
    [request] = request_of(offline, "--in-place", "./tool")
    assert "script" not in request and request["name"] == "inside"
    (offline.work / "tool").rename(offline.work / "true")
    [request] = request_of(offline, "true")
    assert "script" not in request and "name" not in request


def test_a_binary_and_a_huge_script_run_in_place(offline):
    (offline.work / "huge").write_text("#!/bin/sh\n" + "#\n" * 2**18)
    assert "huge is over 256K" in offline.cli("submit", "./huge", check=False).stderr
    assert "in place" not in offline.cli("submit", "/bin/sh", check=False).stderr
    for command in ("./huge", "/bin/sh"):
        assert "script" not in request_of(offline, command)[0]


@pytest.mark.parametrize("line, complaint", [
    ("--mem 4", "needs a unit"), ("--tiem 1h", "'--time'"), ("-J 'open", "not closed"),
    ("-J two words", "Quote a value"), ("--socket x", "own options"),
])
def test_a_bad_option_in_a_script_is_reported_with_its_line(offline, line, complaint):
    (offline.work / "job.sh").write_text(f"#!/bin/sh\n#CAPSCHED {line}\n")
    result = offline.cli("submit", "./job.sh", check=False)
    assert result.returncode == 2
    assert "./job.sh:2: " in result.stderr and complaint in result.stderr


def test_an_option_below_a_scripts_first_command_is_not_dropped_silently(offline):
    (offline.work / "job.sh").write_text("#!/bin/sh\nset -e\n#CAPSCHED --mem 1G\n")
    assert "job.sh:3: This #CAPSCHED line is ignored" in \
        offline.cli("submit", "job.sh", check=False).stderr


def test_wait_exits_with_the_first_failure(agent):
    good, three, killed = (agent.submit("sh", "-c", text) for text in (":", "exit 3", "kill $$"))
    array = agent.submit("-a", "4-5", "sh", "-c", "exit $((CAPSCHED_TASK_INDEX - 4))")
    for ids, status in [([good], 0), ([good, three, killed], 3), ([killed, three], 143),
                        ([f"{array}.4"], 0), ([f"{array}.5"], 1), ([99, good], 1)]:
        assert agent.cli("wait", *ids, check=False).returncode == status, ids


def test_wait_outlasts_an_agent_that_stays_away(agent):
    job = agent.submit("sh", "-c", f"{UNTIL_GO}; exit 5")
    agent.wait_running(job)
    wait = agent.popen("wait", agent.submit("false"), job)
    assert "failed" in wait.stderr.readline()
    agent.kill()
    assert "The agent is away" in wait.stderr.readline()
    (agent.work / "go").touch()
    agent.start()
    assert f"Job {job} failed with status 5" in wait.communicate()[1]


def test_cancel_reaches_one_task_and_goes_on_past_a_bad_id(agent):
    job = agent.submit("-a", "1-2", "sleep", "600")
    agent.wait_running(job, 2)
    assert agent.cli("cancel", 99, f"{job}.2", check=False).returncode == 1
    assert agent.wait_ended(job, 2)["reason"] == "cancelled"
    assert agent.task(job, 1)["state"] == "running"


def test_cancel_now_does_not_wait_for_the_grace(start_agent):
    agent = start_agent("[queue default]\ngrace = 1h\nreclaim-within = 2h\n")
    job = agent.submit("sh", "-c", "trap '' TERM; echo ready; sleep 600")
    wait_until(lambda: agent.output(job), "the trap")
    agent.cli("cancel", "--now", job)
    assert agent.wait_ended(job)["signal"] == 9


def test_cancel_by_filter_spares_the_rest(agent):
    running = agent.submit("-c", "4", "-J", "sweep-0", "sleep", "600")
    agent.wait_running(running)
    other = agent.submit("-J", "other", "true")
    for name in ("sweep-1", "sweep-2"):
        agent.submit("-J", name, "true")
    result = agent.cli("cancel", "--me", "--state", "waiting", "--name", "sweep-*")
    assert "Cancelled 2 jobs" in result.stderr
    wait_until(lambda: [job["id"] for job in agent.json("jobs")] == [running, other], "two left")
