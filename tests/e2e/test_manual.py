"""What the manual tells people to type works, and what it lists is what there is."""

import os
import re
import subprocess
from pathlib import Path

from harness import User, scaled, systemctl, wait_until
from harness.machine import popen_identity

ROOT = Path(__file__).resolve().parents[2]


def read(name):
    return (ROOT / name).read_text()


def type_as(client, user, script):
    result = subprocess.run(["sh", "-ec", script], cwd=client.work, env=client.environment(),
                            text=True, capture_output=True, timeout=scaled(60),
                            **popen_identity(User.named(user)))
    assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
    return result.stdout


def test_getting_started(service):
    steps = re.findall(r"^As (\w+),.*?```sh\n(.*?)```", read("docs/getting-started.md"),
                       re.MULTILINE | re.DOTALL)
    assert len(steps) == read("docs/getting-started.md").count("```sh")
    output = "".join(type_as(service, user, script) for user, script in steps)
    assert "Hello from research" in output
    assert "queue research needs" in output, "the journal tells of the reclaim"
    assert "may save its work" in output, "and the catalog explains it"


def test_an_admins_year(service, afterwards):
    """The page's jobs 7 and 8 are made here, and its window comes at once."""
    service.reload(re.search(r"<<'END'\n(.*?)END", read("docs/getting-started.md"), re.DOTALL)[1])
    afterwards.callback(subprocess.run, "userdel carol; rm -r /home/carol", shell=True)
    steps = {section.partition("\n")[0]: re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
             for section in read("docs/operations.md").split("\n## ")}

    def live(section):
        script = "".join(steps.pop(section))
        for written, meant in ((r"\b7\b", "2"), (r"\b8\b", "3"), ("'2030-.*?'", "+0s"),
                               ("month last", "month this")):
            script = re.sub(written, meant, script)
        return type_as(service, "root", script)

    assert live("A new user").startswith("research\n")
    carol = User.named("carol")
    training = service.submit("-t", "1h", "sleep", "1000", user=carol)
    service.wait_running(training)
    assert "sleep 1000" in live("A run that needs another hour")
    assert service.wait_running(training)["time_limit"] == 25 * 3600
    live("A maintenance window")
    assert service.task(training)["attempts"][0]["reason"] == "drained"
    live("A user leaving")
    assert service.job(training)["state"] == "cancelled"
    sweep = service.submit("-a", "1-21%1", "sh", "-c", "echo no space; false")
    service.wait_state(sweep, "held")
    assert "no space" in live("A night's failure")
    assert "retried by root" in service.cli("show", sweep).stdout
    assert "carol" in live("The monthly report")
    assert not any(steps.values())


def test_the_readmes_example(service, alice):
    section = read("README.md").partition("```ini\n")[2].partition("\n## ")[0]
    queues, _, rest = section.partition("```")
    service.reload(service.config_file.read_text() + queues)
    (service.work / "train.sh").write_text("#!/bin/sh\n")
    (service.work / "Makefile").write_text("check:\n\t@echo checked\n")
    commands = re.findall(r"^    (\S.*)", rest, re.MULTILINE)
    assert len(commands) >= 4
    output = "".join(type_as(service, "root" if "journalctl" in line else "alice", line)
                     for line in commands)
    assert "checked" in output and "alice submitted job 1 (train.sh) to queue research" in output
    service.cli("wait", 1)


def test_systemctl_status_shows_a_live_summary(service):
    service.submit("--cpus", 0.5, "sleep", 1000)
    wait_until(lambda: '"1 running, 0 waiting, 0 claiming; 0.5 of ' in
               systemctl("status", "capsched").stdout, "the summary")


def test_the_api_example(agent):
    example = re.search(r"```python\n(.*?)```", read("docs/api.md"), re.DOTALL)[1]
    output = subprocess.check_output(["/usr/bin/python3", "-c", example], cwd=agent.work,
                                     env=agent.environment(), text=True, timeout=scaled(30))
    assert output == "1 failed 3\n"


def test_each_event_is_in_the_catalog_and_the_manual():
    events = dict(re.findall(r'"([a-z-]+)",\s+"([0-9a-f]{32})"', read("systemd/events.c")))
    assert len(events) == len(re.findall(r"EVENT_(?!COUNT)\w+,", read("systemd/events.h")))
    assert sorted(re.findall(r"^-- (\w+)", read("systemd/capsched.catalog"), re.MULTILINE)) == \
        sorted(set(events.values()))
    assert [name for name in events if f"`{name}`" not in read("docs/monitoring.md")] == []


def test_each_metric_is_in_the_manual(start_agent):
    agent = start_agent("[node]\ncpus = 1\nmemory = 1G\nresource.licence = 1\n")
    names = re.findall(r"# TYPE capsched_(\w+)", agent.call("GetMetrics")["text"])
    patterns = {re.sub("_(cpus|memory_bytes|resources)$", "_*", name) for name in names}
    assert len(patterns) > 10
    assert [each for each in patterns if f"`{each}" not in read("docs/monitoring.md")] == []


def test_the_agents_man_page_has_its_options(programs):
    usage = subprocess.check_output([programs.capschedd, "--help"], text=True)
    assert set(re.findall(r"--[a-z-]+", usage)) == \
        set(re.findall(r"--[a-z-]+", read("docs/man/capschedd.8.scd")))


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = {Path(os.path.normpath(page.parent / target)) for page in pages
             for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())}
    assert [link for link in links if not link.exists()] == []
    assert set(pages[1:]) - links == set()


def test_links_to_sections_lead_somewhere():
    def anchors(page):
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}

    assert [(page.name, target, anchor) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
            for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text())
            if anchor not in anchors(page.parent / (target or page.name))] == []
