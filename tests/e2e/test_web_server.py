"""What `capsched web` lets through, and what it turns away. tests/web has the page itself."""

import concurrent.futures
import contextlib
import csv
import http.client
import json
import re
import select
import socket
import threading
import time
from pathlib import Path

import pytest

from harness import wait_until
from pages import Web

SOURCES = Path(__file__).resolve().parents[2] / "web"
DAY = "seconds=86400"
CONNECTIONS_MAX = 400


def everything(web, jobs):
    paths = ["api/health", "api/now", "api/jobs?order=id&all=1", f"api/history?{DAY}",
             f"api/usage?{DAY}", f"usage.csv?{DAY}", *(f"api/job?id={job}" for job in jobs)]
    replies = [web.request(path) for path in paths]
    assert [reply.status for reply in replies] == [200] * len(paths), replies
    return "\n".join(reply.text for reply in replies)


def test_what_only_an_owner_or_root_may_see_stays_out(start_agent):
    agent = start_agent(start=False)
    check = agent.work / "check"
    check.write_text(f"#!/bin/sh\n! test -e {agent.work}/ill || {{ echo SECRET; exit 2; }}\n")
    check.chmod(0o755)
    config = (f"[node]\ncpus = 4\nmemory = 4G\nhealth-command = {check}\n"
              "monitor-interval = 100ms\n")
    agent.write_config(config)
    agent.start()
    folder = agent.work / "SECRET-folder"
    folder.mkdir()
    (folder / "train").symlink_to("/bin/echo")
    ran = agent.submit("--output", folder / "log", "--", folder / "train", "SECRET-word",
                       env={"TOKEN": "SECRET-value"})
    failed = agent.submit_raw("/SECRET/program")
    agent.wait_ended(ran)
    agent.wait_ended(failed)
    running = agent.submit("sh", "-c", "exec sleep 1000", "SECRET-word")
    agent.wait_running(running)
    missing = agent.submit_raw("/SECRET/later", findings={})
    wait_until(lambda: agent.call("Why", id=missing)["reason"] == "missing", "a missing command")
    jobs = [ran, failed, running, missing]
    assert all("SECRET" in json.dumps(agent.job(job)) for job in jobs)
    assert "SECRET" in json.dumps(agent.call("Why", id=missing))
    told = everything(Web(agent), jobs)

    (agent.work / "ill").touch()
    wait_until(lambda: "SECRET" in json.dumps(agent.call("ListNodes")), "an unhealthy node")
    stranded = agent.submit("true")
    assert "SECRET" in json.dumps(agent.call("Why", id=stranded))
    assert agent.reload(f"{config}SECRET-key = 1\n", check=False).returncode != 0
    web = Web(agent)
    told += everything(web, [stranded]) + agent.cli("usage", "--html").stdout
    assert "SECRET" not in told and str(agent.directory) not in told
    assert web.json(f"api/job?id={ran}")["job"]["name"] == "train"
    assert web.json(f"api/job?id={failed}")["job"]["reason"] == "launch-failed"
    assert "node-unhealthy" in [each["name"] for each in web.json("api/health")["problems"]]
    web.stop()


def test_the_page_is_served_under_a_strict_policy(offline):
    web = Web(offline)
    names = [path.name for path in SOURCES.iterdir() if path.suffix in (".js", ".css", ".svg")]
    assert "app.js" in names
    for name in ["", *names]:
        reply = web.request(name)
        assert reply.text == (SOURCES / (name or "index.html")).read_text()
        policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|:", policy)
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert "Chart.js" in web.request("chart.min.js").text
    assert web.request("", "HEAD")[::2] == (200, "")
    for path in ("types.d.ts", "../Makefile", "%2e%2e/etc/passwd", "/etc/passwd", "api/"):
        assert web.request(path).status == 404, path


def test_only_known_names_reach_it(offline):
    web = Web(offline, "--allow-host", "lab.example.org", "--allow-host", "other")
    for host, status in {
        "localhost:8000": 200, "127.0.0.1": 200, "[::1]:9465": 200, "[::1]": 200,
        "LAB.example.org:443": 200, "other": 200, "": 421, "example.org": 421,
        "localhost.example.org": 421, "127.0.0.1.example.org:9465": 421,
        "lab.example.org.example.net": 421,
    }.items():
        assert web.request("", headers={"Host": host}).status == status, host
    assert web.request("api/now", headers={"Host": "example.org"}).status == 421
    result = offline.cli("web", "--allow-host", "https://lab/", check=False)
    assert result.returncode == 2 and "no scheme" in result.stderr


def test_requests_and_connections_are_bounded(offline):
    web = Web(offline)
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        reply = web.request("api/now", method)
        assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD")
    assert web.request("", headers={"Content-Length": str(1 << 30)}).status == 400
    with contextlib.suppress(ConnectionError):
        assert web.request("", headers={"Cookie": "x" * 40000}).status == 431

    with contextlib.ExitStack() as stack:
        def is_served():
            connection = stack.enter_context(contextlib.closing(web.connect()))
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                connection.request("HEAD", "/")
                # At its limit, the library may leave a connection waiting rather than close it.
                return bool(select.select([connection.sock], [], [], 2)[0]
                            and connection.getresponse())
            return False

        for _ in range(CONNECTIONS_MAX):
            wait_until(is_served, "a connection within the limit")
        assert not is_served()
    wait_until(lambda: reaches(web), "room for a connection")
    web.stop()


def reaches(web):
    with contextlib.suppress(ConnectionError):
        return web.request("").status == 200


@pytest.mark.parametrize("path, status, words", [
    ("api/job", 400, "'id' is missing"),
    ("api/job?id=-1", 400, "'id'"),
    ("api/job?id=7", 404, "There is no job 7"),
    ("api/jobs?order=id&search=%ff", 400, "'search' is not UTF-8"),
    (f"api/jobs?order=id&user={'x' * 300}", 400, "'user' is too long"),
    ("api/jobs?order=id&state=bored", 400, "state"),
], ids=lambda value: str(value)[:30])
def test_a_bad_question_gets_its_cause(agent, path, status, words):
    reply = Web(agent).request(path)
    assert reply.status == status and words in json.loads(reply.text)["message"]


def through_relay(agent, afterwards, look):
    """A server whose first connection goes to a relay. `look` sees each method and its answer."""
    listener = afterwards.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(agent.work / "relay"))
    listener.listen()

    def relay():
        with listener.accept()[0] as connection, agent.connect() as upstream:
            while message := connection.recv(4096):
                upstream.send_bytes(message)
                answer = upstream.receive()
                look(json.loads(message[:-1])["method"].rpartition(".")[2], answer["parameters"])
                connection.sendall(json.dumps(answer).encode() + b"\0")

    threading.Thread(target=relay, daemon=True).start()
    return Web(agent, "--socket", str(agent.work / "relay"))


def test_what_a_later_agent_adds_stays_out(agent, afterwards):
    def add_text(_, answer):
        answer["new"] = "SECRET"
        for queue in answer.get("queues", []):
            queue["new"] = queue["used"]["new"] = "SECRET"

    web = through_relay(agent, afterwards, add_text)
    text = web.request("api/now").text
    assert "default" in text and "SECRET" not in text
    web.stop()


def test_many_pages_share_an_answer(agent, afterwards):
    calls = []
    web = through_relay(agent, afterwards, lambda method, _: calls.append(method))
    began = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(web.json, (f"api/now?other={i}" for i in range(200))))
    assert all(answer["queues"][0]["path"] == "default" for answer in answers)
    assert 1 <= calls.count("ListQueues") <= 1 + time.monotonic() - began
    web.stop()


def test_one_slow_answer_is_not_kept_for_longer(agent, afterwards):
    calls = []

    def stall_once(method, _):
        calls.append(method)
        if len(calls) == 1:
            time.sleep(1)

    web = through_relay(agent, afterwards, stall_once)
    web.json("api/health")
    # An answer is kept for a second, and one that is always this slow for four.
    time.sleep(1.1)
    web.json("api/health")
    assert calls == ["GetHealth"] * 2
    web.stop()


def test_attempts_that_still_run_count_as_in_usage(agent):
    agent.wait_running(agent.submit("sleep", "1000"))
    web = Web(agent)
    for text in (agent.cli("usage", "--csv").stdout, web.request(f"usage.csv?{DAY}").text):
        assert [row["attempts"] for row in csv.DictReader(text.splitlines())] == ["1"]
    assert web.json(f"api/usage?{DAY}")["total"]["attempts"] == 1
    assert web.json(f"api/usage?{DAY}&until={int(time.time()) - 60}")["accounts"] == []
    web.stop()


def test_it_outlasts_the_agent(agent):
    web = Web(agent)
    agent.stop()
    reply = web.request("api/now")
    assert reply.status == 503 and "stopped or restarting" in reply.text
    agent.start()
    wait_until(lambda: web.request("api/now").status == 200, "the agent's answer")
    web.stop()


def test_a_stuck_agent_does_not_keep_it_from_stopping(offline, afterwards):
    listener = afterwards.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(offline.work / "stuck"))
    listener.listen()
    web = Web(offline, "--socket", str(offline.work / "stuck"))
    afterwards.enter_context(contextlib.closing(web.connect())).request("GET", "/api/job?id=1")
    assert b"GetJob" in afterwards.enter_context(listener.accept()[0]).recv(4096)
    web.stop()


def test_the_csv_is_that_of_usage_and_its_cells_stay_text(agent, afterwards):
    def rename(_, answer):
        for account in answer["usage"]:
            account["user"] = '=1+1,"x"'

    agent.wait_ended(agent.submit("true"))
    web = through_relay(agent, afterwards, rename)
    reply = web.request(f"usage.csv?{DAY}")
    assert reply.headers["Content-Type"].startswith("text/csv")
    heading, row = csv.reader(reply.text.splitlines())
    assert ",".join(heading) == agent.cli("usage", "--csv").stdout.splitlines()[0]
    assert row[:3] == ["default", '\'=1+1,"x"', "1"]
    web.stop()


def test_a_missing_chart_library_is_named(agent):
    env = {"CAPSCHED_CHART_JS": "/nowhere/chart.min.js"}
    web = Web(agent, env=env)
    assert "libjs-chart.js" in web.notes and "/nowhere/chart.min.js" in web.notes
    assert (web.request("").status, web.request("chart.min.js").status) == (200, 404)
    result = agent.cli("usage", "--html", env=env, check=False)
    assert (result.returncode, result.stdout) == (1, "") and "libjs-chart.js" in result.stderr


@pytest.mark.parametrize("arguments, words", [
    (("usage", "--html", "--csv"), "only one of"),
    (("simulate", "--html", "--events", "-"), "only one of"),
    (("simulate", "--compare", "new.conf", "-"), "needs --html"),
])
def test_html_goes_with_no_other_format(offline, arguments, words):
    result = offline.cli(*arguments, check=False)
    assert result.returncode == 2 and words in result.stderr
