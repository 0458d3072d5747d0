"""What a job needs is checked at submission, and waited for if it goes missing afterwards."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import User, wait_until
from tasks import run_to_end, shell, until_exists

ONE_CPU = "[node]\ncpus = 1\nmemory = 1G\n"


def block(client, **options):
    """Fills the node until the file `go` exists."""
    job = client.submit("--exclusive", *shell(until_exists("go")), **options)
    client.wait_running(job)
    return (client.work / "go").touch


def wait_missing(client, job):
    def sentences():
        answer = client.call("Why", id=job)
        return answer["reason"] == "missing" and " ".join(answer["sentences"])

    return wait_until(sentences, f"job {job} to wait for what is missing")


def check_outage(client, what):
    place = client.work / "place"
    place.mkdir()
    (place / "tool").symlink_to("/usr/bin/printenv")
    arguments, cwd = {"directory": (["printenv"], place),
                      "output": (["-o", "place/%j.%a", "printenv"], client.work),
                      "command": (["place/tool"], client.work)}[what]
    unblock = block(client)
    jobs = [client.submit("-a", "1-3", *arguments, "CAPSCHED_ATTEMPT", cwd=cwd) for _ in range(2)]
    place.rename(client.work / "away")
    unblock()
    for job in jobs:
        assert "place" in wait_missing(client, job)
    assert run_to_end(client, "echo", "passed")[1] == "passed\n"
    (client.work / "away").rename(place)
    for job in jobs:
        client.cli("wait", job)
        for task in client.job(job)["tasks"]:
            assert [attempt["reason"] for attempt in task["attempts"]] == ["exited"]
            assert client.output(job, task["index"]) == "1\n"


@pytest.mark.parametrize("what", ["directory", "output", "command"])
def test_a_backlog_outlasts_a_brief_outage_and_holds_up_nobody(start_agent, what):
    check_outage(start_agent(ONE_CPU), what)


def test_a_backlog_outlasts_a_brief_outage_in_a_cluster(start_cluster):
    check_outage(start_cluster(nodes=1).nodes[0], "directory")


def test_a_job_fails_once_it_has_waited_as_long_as_is_stated(start_agent):
    agent = start_agent(f"{ONE_CPU}[scheduler]\nwait-for-missing = 2s\n")
    (agent.work / "place").mkdir()
    unblock = block(agent)
    job = agent.submit("-a", "1-2", "true", cwd=agent.work / "place")
    (agent.work / "place").rmdir()
    unblock()
    assert agent.cli("wait", job, check=False).returncode == 1
    for task in agent.job(job)["tasks"]:
        [attempt] = task["attempts"]
        assert attempt["reason"] == "launch-failed"
        assert "/place: No such file or directory. It was tried again for 2s." in attempt["message"]


def test_a_job_that_waits_for_its_directory_outlasts_a_restart_and_can_be_cancelled(start_agent):
    agent = start_agent(ONE_CPU)
    (agent.work / "place").mkdir()
    unblock = block(agent)
    job = agent.submit("true", cwd=agent.work / "place")
    (agent.work / "place").rmdir()
    unblock()
    wait_missing(agent, job)
    agent.restart()
    wait_missing(agent, job)
    agent.cli("cancel", job)
    agent.wait_state(job, "cancelled")


@pytest.mark.fallback
@pytest.mark.parametrize("arguments, complaint", [
    (["-o", "logs/out", "true"], "/logs, does not exist"),
    (["-e", "logs/%x/err", "true"], "/logs/true, does not exist"),
    (["-o", "%j/out", "true"], "cannot exist before the job has an id"),
    (["-o", "locked/out", "true"], "/locked: Permission denied"),
    (["-o", "locked", "true"], "Is a directory"),
    (["-o", "data", "true"], "/data: Permission denied"),
    (["-o", "out-%A_%a", "true"], "%A stands for nothing"),
    (["-e", "%4z.err", "true"], "%4z stands for nothing"),
    (["-o", "100%", "true"], "% stands for nothing"),
    (["pyhton", "x.py"], "no command pyhton on your PATH"),
    (["echo a | wc"], "use sh -c"),
    (["./data"], "Cannot run ./data: Permission denied"),
    (["./script"], "Cannot run /no/such/shell, which the first line of ./script names"),
])
def test_what_is_wrong_at_submission_is_refused_then(agent, arguments, complaint):
    (agent.work / "locked").mkdir(0o555)
    (agent.work / "data").write_bytes(b"\0")
    (agent.work / "data").chmod(0o444)
    (agent.work / "script").write_text("#!/no/such/shell\n")
    result = agent.cli("submit", *arguments, check=False)
    assert result.returncode == 1 and complaint in result.stderr
    assert agent.json("jobs", "--all") == []


def test_an_earlier_job_may_make_the_command_and_the_output_directory(agent):
    maker = agent.submit(*shell(f"{until_exists('go')}; mkdir made; ln -s /bin/echo made/echo"))
    job = agent.submit("--after", maker, "-o", "made/100%%", "made/echo", "ran")
    forgotten = agent.submit("--after", maker, "made/other")
    (agent.work / "go").touch()
    agent.cli("wait", job)
    assert (agent.work / "made/100%").read_text() == "ran\n"
    assert agent.wait_ended(forgotten)["exit_code"] == 127


def system(*command):
    subprocess.run(list(map(str, command)), check=True)


def test_a_task_does_not_run_in_what_its_file_system_was_hiding(service, bob, afterwards):
    data = service.work / "data"
    data.mkdir()
    data.chmod(0o777)
    system("mount", "-t", "tmpfs", "none", data)
    afterwards.callback(subprocess.run, ["umount", data])
    unblock = block(service)
    job = service.submit("touch", "result", cwd=data, user=bob)
    system("umount", data)
    unblock()
    assert f"file system mounted on {data}" in wait_missing(service, job)
    assert not list(data.iterdir())
    system("mount", "-t", "tmpfs", "none", data)
    service.cli("wait", job)
    assert (data / "result").exists()


def test_a_mount_that_was_seen_elsewhere_counts_if_the_node_should_have_it(service, afterwards):
    listed, unlisted = service.work / "listed", service.work / "unlisted"
    fstab = Path("/etc/fstab")
    afterwards.callback(fstab.write_text, fstab.read_text())
    fstab.write_text(f"{fstab.read_text()}none {listed} tmpfs noauto 0 0\n")
    jobs = []
    for directory in (listed, unlisted):
        directory.mkdir()
        jobs.append(int(subprocess.check_output(
            ["unshare", "--mount", "sh", "-c",
             f"mount -t tmpfs none {directory} && cd {directory} && capsched submit true"],
            env=service.environment())))
    assert f"file system mounted on {listed}" in wait_missing(service, jobs[0])
    service.cli("wait", jobs[1])


def test_a_node_of_a_cluster_waits_for_a_mount_in_its_fstab(guest, start_cluster, afterwards):
    (node,) = start_cluster(ONE_CPU, nodes=1).nodes
    fstab = Path("/etc/fstab")
    afterwards.callback(fstab.write_text, fstab.read_text())
    fstab.write_text(f"{fstab.read_text()}none {node.work} tmpfs noauto 0 0\n")
    job = node.submit_raw("true", findings={"mount_points": [str(node.work)]})
    assert f"file system mounted on {node.work}" in wait_missing(node, job)


def test_a_waiting_job_gets_only_the_access_that_its_owner_still_has(service, afterwards):
    users = []
    for name in ("revoked", "expired", "removed"):
        system("useradd", "--groups", "research", name)
        afterwards.callback(subprocess.run, ["userdel", name])
        users.append(User.named(name))
    revoked, expired, removed = users
    from_pam = User(revoked.name, revoked.uid, revoked.gid, (*revoked.groups, 4321))
    unblock = block(service)
    jobs = [service.submit("id", "-G", user=user) for user in (from_pam, expired, removed)]
    system("usermod", "--groups", "", "revoked")
    system("usermod", "--expiredate", "2020-01-01", "expired")
    system("userdel", "removed")
    unblock()

    service.cli("wait", jobs[0])
    assert set(service.output(jobs[0]).split()) == {str(revoked.gid), "4321"}
    assert service.wait_ended(jobs[1])["message"] == "The account of expired has expired."
    assert "no longer has an account" in wait_missing(service, jobs[2])
    assert service.output(jobs[1]) == service.output(jobs[2]) == ""
    system("useradd", "--uid", removed.uid, "removed")
    service.cli("wait", jobs[2])


@pytest.mark.guest
def test_why_tells_only_those_who_may_see_its_paths_what_a_job_lacks(start_agent):
    if os.geteuid() != 0:
        pytest.skip("needs root, to ask as another user")
    agent = start_agent(ONE_CPU)
    (agent.work / "secret").mkdir()
    unblock = block(agent)
    job = agent.submit("true", cwd=agent.work / "secret")
    (agent.work / "secret").rmdir()
    unblock()
    assert "secret" in wait_missing(agent, job)

    def told_to_another():
        with agent.connect(User.named("nobody")) as connection:
            answer = connection.call("Why", id=job)
        return answer["reason"] == "missing" and " ".join(answer["sentences"])

    assert "secret" not in wait_until(told_to_another, "the job to wait for what is missing")
