"""Reloads that are large, wrong, or name people who are not there; and the verdict on health."""

import json
import os
import re
import signal
import subprocess
import time

import pytest

from harness import cgroups, wait_until
from tasks import shell

FOREVER = ("sleep", "1000")
PEOPLE = ("[queue a]\nsubmit-acl = root, @root, *, 4242, @no-such-group\n"
          "admin-acl = no-such-admin\ndefault-for = @no-such-group\n[user no-such-user]\n")
UNKNOWN = [("2", "group", "no-such-group"), ("3", "user", "no-such-admin"),
           ("4", "group", "no-such-group"), ("5", "user", "no-such-user")]


def unknown_names(text):
    return re.findall(r"conf:(\d+): this machine knows no (\w+) '(.*)'", text)


def test_unknown_users_and_groups_are_named_by_check_reload_and_start(agent):
    assert unknown_names(agent.reload(PEOPLE).stderr) == UNKNOWN
    assert unknown_names(agent.cli("check", agent.config_file).stderr) == UNKNOWN
    agent.restart()
    wait_until(lambda: unknown_names(agent.log()) == 2 * UNKNOWN, "the start to name them too")


def test_a_name_service_that_hangs_stops_neither_a_start_nor_a_reload(start_agent, guest):
    """Reading a FIFO that nobody writes blocks, as a directory server that is down does."""
    agent = start_agent("[queue a]\nadmin-acl = some-admin\n", start=False)
    fifo = agent.directory / "passwd"
    os.mkfifo(fifo)
    with agent.log_file.open("ab") as log:
        agent.process = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", f'mount --bind {fifo} /etc/passwd && exec "$@"', "-",
             *agent.command], env=agent.environment(), stdout=log, stderr=log)
    wait_until(lambda: "is serving node" in agent.log(), "the agent to start")
    agent.write_config("[queue a]\nadmin-acl = some-admin\n[queue b]\n")
    os.kill(agent.pid, signal.SIGHUP)
    wait_until(lambda: "Applied the configuration: 2 queues" in agent.log(), "the reload")
    agent.wait_logged("no answer for 'some-admin'")
    agent.stop()
    wait_until(lambda: not agent.processes(), "the keeper to end")


def test_each_error_of_a_reload_is_logged_once(agent):
    agent.reload("[queue a]\ncapcity = 1\ngrace = soon\n", check=False)
    agent.stop()  # to have all of its log
    agent.wait_logged("'capcity'")
    agent.wait_logged("'soon'")
    assert (agent.log().count("'capcity'"), agent.log().count("'soon'")) == (1, 1)


@pytest.mark.needs("cpu-shares")
def test_the_agent_answers_while_the_groups_of_many_queues_come_and_go(agent):
    tops = [top / "queues" for top in cgroups.subtrees_named_after(agent.state)]
    many = 300

    def count_groups():
        return max(top.stat().st_nlink - 2 for top in tops)

    def reload_with(count):
        """Returns the number of groups at the moment when the reload is answered."""
        agent.write_config("".join(f"[queue q{i}]\n" for i in range(count)))
        agent.call("Reload")
        agent.pause()
        at_the_answer = count_groups()
        agent.resume()
        agent.cli("run", "-q", f"q{count - 1}", "true")
        wait_until(lambda: count_groups() == count, f"the groups of {count} queues")
        return at_the_answer

    # An agent that writes them all at once never shows this. A busy machine may take another try.
    wait_until(lambda: [reload_with(many) < many, reload_with(1) > 1] == [True, True],
               "reloads that are answered while the groups are still being written")


def health(agent):
    result = agent.cli("health", "--json", check=False)
    report = json.loads(result.stdout)
    return result.returncode, report["verdict"], [each["name"] for each in report["problems"]]


def test_health_gives_a_verdict_and_an_exit_status(start_agent):
    agent = start_agent(start=False)
    ill = agent.work / "ill"
    agent.write_config("[node]\ncpus = 4\nmemory = 4G\nmonitor-interval = 50ms\n"
                       f"health-command = test ! -e {ill}\n")
    agent.start()
    assert health(agent) == (0, "healthy", [])
    assert agent.cli("health").stdout.startswith("Verdict: healthy\n")
    ill.touch()
    wait_until(lambda: health(agent) == (1, "unhealthy", ["node-unhealthy"]), "the verdict")
    assert "health-command exited 1" in agent.cli("health", check=False).stdout
    assert agent.json("metrics")["capsched_problems"] == 1
    agent.cli("drain")
    assert health(agent) == (0, "healthy", [])


def test_health_without_an_agent_is_a_verdict_too(offline):
    assert health(offline) == (1, "unhealthy", ["no-answer"])


def test_a_late_agent_takes_the_blame_for_a_missed_deadline(start_agent):
    agent = start_agent("[node]\ncpus = 2\nmemory = 1G\n"
                        "[defaults]\nreclaim-within = 3s\ngrace = 1s\n[queue a]\n[queue b]\n")
    borrower = agent.submit("-q", "b", "--array", "1-2", *shell("trap '' TERM; sleep 1000"))
    agent.wait_running(borrower, 2)
    owner = agent.submit("-q", "a", "true")
    wait_until(lambda: agent.call("GetQueue", path="a")["claims"], "the claim")
    agent.pause()
    due = time.monotonic() + 3.5
    wait_until(lambda: time.monotonic() > due, "the deadline to pass")
    agent.resume()
    agent.cli("wait", owner)
    wait_until(lambda: "by its deadline" in agent.log(), "the missed deadline")
    agent.wait_logged("by its deadline: the agent itself was late")
    assert health(agent) == (1, "unhealthy", ["deadline-missed"])
