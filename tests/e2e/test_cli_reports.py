"""jobs, show, logs, queues, nodes, doctor and reload."""

import re

import pytest

from harness import wait_until
from terminal import Terminal

TEAMS = """
[queue research]
capacity = 50%
[queue research.vision]
[queue research.speech]
[queue default]
"""


def on_terminal(client, *arguments, **options):
    with Terminal(client, *arguments, **options) as terminal:
        assert terminal.finish() == 0
        return terminal.text()


def field(text, label):
    return re.search(rf"^{label} +(.*)$", text, re.MULTILINE)[1]


def test_jobs_filters(start_agent):
    agent = start_agent(TEAMS)
    failed = agent.submit("false")
    agent.wait_ended(failed)
    vision = agent.submit("-q", "vision", "sleep", "600")
    default = agent.submit("-J", "nap", "sleep", "600")
    for words, ids in [("", [vision, default]), ("--all --me", [failed, vision, default]),
                       ("--queue research", [vision]), ("--state failed", [failed]),
                       ("--name n*", [default]), ("--user daemon", [])]:
        assert [job["id"] for job in agent.json("jobs", *words.split())] == ids, words


def test_names_cannot_drive_the_terminal(agent):
    job = agent.submit("-J", "a\x1b[2Jb\nc", "sleep", "600")
    for arguments in (["jobs"], ["show", job]):
        assert r"a\x1b[2Jb\nc" in agent.cli(*arguments).stdout
    assert agent.json("show", job)["name"] == "a\x1b[2Jb\nc"


@pytest.mark.parametrize("columns", [80, 160])
def test_tables_fit_the_terminal_and_lose_nothing_in_a_pipe(start_agent, columns):
    agent = start_agent(TEAMS)
    name = "long-" * 30
    agent.wait_running(agent.submit("-q", "vision", "-J", name, "-a", "1-9", "sleep", "600"))
    for verb in ("jobs", "queues", "nodes", "doctor"):
        text = on_terminal(agent, verb, columns=columns, env={"NO_COLOR": "1"})
        assert max(map(len, text.splitlines())) <= columns and "\x1b" not in text, text
    text = on_terminal(agent, "jobs", columns=columns)
    assert "\x1b[" in text and re.search(r"long-\S*… +\S+ +research\.vision ", text)
    piped = agent.cli("jobs", env={"TERM": "xterm"}).stdout
    assert name in piped and "\x1b" not in piped


def test_show_compares_use_with_the_request(agent):
    job = agent.submit("--mem", "256M", "sh", "-c", "echo 'a b'; exit 3")
    attempt = agent.wait_ended(job)
    text = agent.cli("show", job).stdout
    assert field(text, "Command") == r"sh -c 'echo '\''a b'\''; exit 3'"
    assert field(text, "Outcome") == "exited with 3"
    for label, key, pattern in [("Peak memory", "peak_memory", "% of the 256M requested$"),
                                ("  without cache", "peak_memory_without_cache", "lower bound"),
                                ("CPU time", "cpu_seconds", "% of the .*s requested$"),
                                ("Waited for disk", "disk_wait_seconds", r"^\d.*s$")]:
        assert re.search("^unknown$" if attempt[key] is None else pattern, field(text, label))


def test_show_is_short_for_a_large_array_and_its_json_is_whole(agent):
    job = agent.submit("-a", "1-10000%1", "sh", "-c", "test $CAPSCHED_TASK_INDEX = 2 && sleep 600")
    agent.wait_running(job, 2)
    text = agent.cli("show", job).stdout
    assert len(text.splitlines()) < 40
    assert field(text, "Tasks") == "9998 waiting, 1 running, 1 failed"
    assert re.search(rf"^{job}\.1 +1 +exited with 1", text, re.MULTILINE)
    assert [task["index"] for task in agent.json("show", job)["tasks"]] == list(range(1, 10001))
    assert field(agent.cli("show", f"{job}.2").stdout, "Task") == "2, running"
    assert "has no task 0" in agent.cli("show", f"{job}.0", check=False).stderr


def test_logs_keeps_the_streams_and_the_tasks_apart(agent):
    job = agent.submit("-e", "err", "sh", "-c", "echo out; echo err >&2")
    array = agent.submit("-a", "1-2", "-o", "%a", "sh", "-c", "echo task $CAPSCHED_TASK_INDEX")
    agent.cli("wait", job, array)
    result = agent.cli("logs", job)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")
    assert agent.cli("logs", f"{array}.2").stdout == "task 2\n"
    assert agent.cli("logs", array).stdout == \
        f"==> {agent.work}/1 <==\ntask 1\n\n==> {agent.work}/2 <==\ntask 2\n"


def test_logs_says_what_it_cannot_read(agent):
    removed = agent.submit("-o", "gone", "true")
    discarded = agent.submit("-o", "/dev/null", "true")
    agent.cli("wait", removed, discarded)
    agent.cli("run", "true")
    (agent.work / "gone").unlink()
    for job, complaint in [(removed, "gone: It was removed"), (discarded, "no regular file"),
                           (discarded + 1, "'capsched run'")]:
        result = agent.cli("logs", job, check=False)
        assert result.returncode == 1 and complaint in result.stderr


def test_logs_follows_from_before_the_start_through_a_restart_to_the_end(agent):
    first = agent.submit("sleep", "600")
    job = agent.submit("--after-any", first, "sh", "-c",
                       "for step in 1 2; do echo $step; until [ -e $step ]; do sleep 0.05; done; "
                       "done; echo end")
    logs = agent.popen("logs", "-f", job)
    agent.cli("cancel", first)
    assert logs.stdout.readline() == "1\n"
    agent.kill()
    (agent.work / "1").touch()
    assert logs.stdout.readline() == "2\n"
    agent.start()
    (agent.work / "2").touch()
    assert (logs.communicate()[0], logs.returncode) == ("end\n", 0)


def test_wait_draws_its_progress_on_a_terminal_only(agent):
    job = agent.submit("-a", "1-4", "sh", "-c", "test $CAPSCHED_TASK_INDEX -le 2 || sleep 600")
    with Terminal(agent, "wait", job) as terminal:
        terminal.expect(r"\[#{10}\.{10}\] 2/4  2 running, 2 succeeded")
        piped = agent.popen("wait", job, env={"TERM": "xterm"})
        agent.cli("cancel", job)
        assert terminal.finish() != 0
    assert "\r" not in piped.communicate()[1]


def test_queues_shows_guarantee_use_borrowing_and_waiting(start_agent):
    agent = start_agent(TEAMS)
    job = agent.submit("-q", "vision", "-a", "1-3%2", "--mem", "1M", "sleep", "600")
    agent.wait_running(job, 2)
    vision = {queue["path"]: queue for queue in agent.json("queues")}["research.vision"]
    assert [vision[key]["cpus"] for key in ("guaranteed", "used", "borrowed")] == [1, 2, 1]
    text = on_terminal(agent, "queues", env={"NO_COLOR": "1", "LANG": "C"})
    assert re.search(r"^.-vision +25% +\[###\+\+\+[> ]{6}\] +2 +1 +2/1 ", text, re.MULTILINE), text
    assert re.search(r"^default +50% +\[------      \]", text, re.MULTILINE), text


def test_queues_watch_stays_live_through_a_restart(agent):
    with Terminal(agent, "queues", "--watch") as terminal:
        terminal.expect(" 0/4 ")
        agent.restart()
        agent.submit("-c", "3", "sleep", "600")
        terminal.expect(" 3/4 ")
        terminal.process.terminate()


def test_nodes_shows_what_is_booked(agent):
    agent.wait_running(agent.submit("-c", "1.5", "--mem", "1G", "sleep", "600"))
    [node] = agent.json("nodes")
    assert agent.cli("nodes").stdout.splitlines()[1].split() == \
        [node["name"], "active", "1.5/4", "1G/4G"]


@pytest.mark.fallback
def test_doctor_gives_advice_for_what_the_kernel_does_not_enforce(agent):
    text = agent.cli("doctor").stdout
    abilities = agent.json("doctor")["abilities"]
    lacking = [each for each in abilities if each["enforced_by"] != "kernel"]
    assert lacking
    for ability in lacking:
        assert re.search(rf"^{ability['name']} +{ability['enforced_by']}", text, re.MULTILINE)
        assert ability["advice"] in text


def test_reload_prints_every_error_and_keeps_the_old_queues(agent):
    result = agent.reload("[queue a]\ncapacty = 1\ngrace = soon\n", check=False)
    assert result.returncode == 1
    assert "capsched.conf:2" in result.stderr and "capsched.conf:3" in result.stderr
    assert [queue["path"] for queue in agent.json("queues")] == ["default"]
    agent.reload(TEAMS)
    wait_until(lambda: len(agent.json("queues")) == 4, "the new queues")
