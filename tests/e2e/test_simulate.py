"""capsched simulate."""

import gzip
import hashlib
import json
import random

import pytest

HALVES = "[defaults]\nreclaim-within = 60\ngrace = 10\n[queue a]\n[queue b]\n"
NODE = {"at": 0, "node": "n1", "cpus": 4, "mem": "4G"}
PINNED_EVENTS = "b9f500524f0759c9"


def lines(*steps):
    return "".join(json.dumps(step) + "\n" for step in steps)


def submit(at, name, queue=None, **members):
    return {"at": at, "submit": name, "queue": queue, "user": "u", "mem": "1M", **members}


def run(offline, config, workload, *options, name="workload", check=True):
    (offline.work / "a.conf").write_text(config)
    (offline.work / name).write_bytes(workload.encode() if isinstance(workload, str) else workload)
    return offline.cli("simulate", "--config", "a.conf", *options, name, check=check)


def events(offline, config, workload, *options):
    output = run(offline, config, workload, "--events", *options).stdout
    return [json.loads(line) for line in output.splitlines()]


def moments(happened, event, job):
    return [each["at"] for each in happened if (each["event"], each["job"]) == (event, job)]


def summary(offline, config, workload, *options, **more):
    result = json.loads(run(offline, config, workload, "--json", *options, **more).stdout)
    return {"ended": result["ended"], "total": result["total"],
            **{queue["path"]: queue for queue in result["queues"]}}


def reclaim(**borrower):
    return lines(NODE, submit(0, "borrower", "a", tasks=4, runtime=1000, **borrower),
                 submit(100, "owner", "b", tasks=2, runtime=50))


def test_an_event_has_the_documented_members(offline):
    assert events(offline, "", lines(NODE, submit(0, "j"))) == [
        {"at": 0, "event": "start", "job": "j", "task": 0, "queue": "default", "user": "u",
         "node": "n1", "borrowed": False}]


def test_borrowers_are_warned_evicted_and_run_again(offline):
    happened = events(offline, HALVES, reclaim())
    kill, _ = moments(happened, "evict", "borrower")
    assert 159 <= kill <= 160
    assert moments(happened, "warn", "borrower") == pytest.approx([kill - 10] * 2)
    assert moments(happened, "start", "owner") == [kill] * 2
    assert moments(happened, "finish", "borrower") == pytest.approx([1000] * 2 + [kill + 1050] * 2)

    result = summary(offline, HALVES, reclaim())
    assert (result["a"]["evictions"], result["a"]["max_wait"]) == (2, 0)
    assert result["a"]["lost_cpu_seconds"] == pytest.approx(2 * kill)
    assert result["b"]["mean_wait"] == pytest.approx(kill - 100)
    assert result["total"]["cpu_seconds"] == pytest.approx(4100 + 2 * kill)
    assert result["total"]["use_percent"] == pytest.approx((4100 + 2 * kill) / (kill + 1050) * 25)
    assert "Jobs finished: 2 of 2. Deadlines missed: 0." in run(offline, HALVES, reclaim()).stdout


def mixed_workload():
    """It draws only with random(), whose series Python keeps the same in every release."""
    draw = random.Random(1).random

    def pick(*choices):
        return choices[int(draw() * len(choices))]

    steps, names, at = [NODE, {**NODE, "node": "n2"}], [], 0
    for number in range(300):
        at += pick(0, 1, 20, 250)
        job = submit(at, f"j{number}", pick("a", "a", "b"), user=pick("u", "v", "w"),
                     tasks=pick(1, 1, 2, 5), cpus=pick(1, 1, 1, 2, 3, 9), mem=pick("1M", "1G"),
                     runtime=pick(5, 40, 200, 600), time=pick(None, None, None, 50, 300),
                     on_reclaim=pick("requeue", "cancel", "suspend"))
        for key in ("after", "after_any"):
            if names and draw() < 0.2:
                job[key] = sorted({pick(*names[-8:]), pick(*names[-8:])})
        steps.append(job)
        names.append(job["submit"])
        if draw() < 0.15:
            steps.append({"at": at, "cancel": pick(*names[-3:])})
    return lines(*steps)


def test_a_mixed_workload_gives_the_pinned_events(offline):
    happened = events(offline, HALVES, mixed_workload())
    assert {each["event"] for each in happened} >= {"reject", "warn", "evict", "suspend", "resume"}
    assert {each.get("reason") for each in happened} >= {"exited", "timeout", "cancelled"}
    digest = hashlib.sha256(json.dumps(happened).encode()).hexdigest()[:16]
    assert digest == PINNED_EVENTS, (
        "Scheduling, requeueing or dependencies have changed. If that is meant, set PINNED_EVENTS "
        f"to {digest} and say in the commit what changed.")


def test_a_suspended_task_loses_no_work(offline):
    happened = events(offline, HALVES, reclaim(on_reclaim="suspend"))
    assert len(moments(happened, "suspend", "borrower")) == 2
    assert moments(happened, "resume", "borrower") == moments(happened, "finish", "owner")
    assert moments(happened, "finish", "borrower") == pytest.approx([1000, 1000, 1050, 1050])


@pytest.mark.parametrize("node, job, kept", [
    ({"swap": "4G"}, {}, True),
    ({}, {}, False),
    ({"swap": "4G", "swap_speed": "10M"}, {}, False),
    ({"swap": "4G"}, {"on_reclaim": "requeue"}, False)])
def test_long_work_is_kept_in_swap_if_that_is_quick_enough(offline, node, job, kept):
    workload = lines({**NODE, **node}, submit(0, "borrower", "a", mem="4G", runtime=5000, **job),
                     submit(1000, "owner", "b", mem="1G", runtime=50))
    total = summary(offline, HALVES, workload)["total"]
    assert (total["finished"], total["deadlines_missed"]) == (2, 0)
    assert (total["kept_cpu_seconds"] >= 1000) == kept
    assert (total["lost_cpu_seconds"] >= 1000) == (not kept)
    happened = events(offline, HALVES, workload)
    assert moments(happened, "paged-out", "borrower") == [1004] * kept


def test_a_task_that_is_cancelled_on_reclaim_does_not_return(offline):
    result = summary(offline, HALVES, reclaim(on_reclaim="cancel"))["a"]
    assert (result["cancelled"], result["evictions"], result["unfinished"]) == (1, 2, 0)


def test_a_task_that_ends_after_its_warning_runs_again(offline):
    happened = events(offline, HALVES, lines(
        NODE, submit(0, "borrower", "a", cpus=4, runtime=55), submit(0.5, "owner", "b", runtime=5)))
    assert moments(happened, "evict", "borrower") == [55]
    assert moments(happened, "finish", "borrower") == [115]


def test_observe_only_evicts_nothing_and_ends(offline):
    result = summary(offline, HALVES + "[scheduler]\nobserve-only = yes", reclaim())
    assert result["a"]["evictions"] == 0 and result["a"]["observed_reclaims"] > 0
    assert result["b"]["max_wait"] == 900


def test_lines_of_one_moment_apply_before_anything_starts(offline):
    happened = events(offline, HALVES, lines(
        submit(0, "x", "a", tasks=4), submit(0, "y", "b", tasks=4), NODE))
    assert sorted(each["job"] for each in happened if each["event"] == "start") == list("xxyy")


def test_finish_cancel_and_time_limits(offline):
    happened = events(offline, "", lines(
        NODE, submit(0, "slow", time="7s", runtime=20), submit(0, "j", tasks=3, cpus=3),
        {"at": 5, "finish": "j"}, {"at": 9, "cancel": "j"}))
    assert [(each["at"], each["job"], each["task"], each["reason"])
            for each in happened if each["event"] == "finish"] == [
        (5, "j", 0, "exited"), (7, "slow", 0, "timeout"), (9, "j", 1, "cancelled")]


def test_dependencies(offline):
    workload = lines(NODE, submit(0, "map", runtime=5), submit(0, "bad", time=3),
                     submit(0, "reduce", runtime=1, after="map", after_any=["bad"]),
                     submit(0, "never", after="bad"), submit(0, "nor", after="never"))
    assert moments(events(offline, "", workload), "start", "reduce") == [5]
    assert summary(offline, "", workload)["total"]["cancelled"] == 2


def test_until_stops_the_clock(offline):
    result = summary(offline, "", lines(NODE, submit(0, "j"), submit(99, "late")), "--until", "10")
    total = result["total"]
    assert (result["ended"], total["unfinished"], total["cpu_seconds"]) == (10, 1, 10)


def test_jobs_that_cannot_run_are_rejected(offline):
    config = "[queue a]\nsubmit-acl = @lab\n"
    workload = lines(NODE, submit(0, "big", "a", cpus=5, groups=["lab"]), submit(0, "lost", "z"),
                     submit(0, "barred", "a"), submit(0, "fine", "a", groups="lab"))
    assert [(each["event"], each["job"]) for each in events(offline, config, workload)] == [
        ("reject", "big"), ("reject", "lost"), ("reject", "barred"), ("start", "fine")]
    assert summary(offline, config, workload)["total"]["rejected"] == 3


def test_the_configuration_may_name_resources_of_the_workloads_nodes(offline):
    config = "[queue a]\ncapacity.map-slot = 1\n[queue b]\n"
    workload = lines({**NODE, "resources": {"map_slot": 4}},
                     submit(0, "j", "a", tasks=2, resources={"map-slot": 1}))
    assert [each["borrowed"] for each in events(offline, config, workload)] == [False, True]
    assert "did you mean 'map-slot'" in run(
        offline, config.replace("slot", "slt"), workload, check=False).stderr


def trace_line(number, at, runtime, processors, group):
    return f"{number} {at} -1 {runtime} {processors} {'-1 ' * 6}7 {group} {'-1 ' * 5}\n"


TRACE = ("; MaxProcs: 8\n" + trace_line(1, 0, 10, 8, 1) + trace_line(2, 4, 0, 2, 9)
         + trace_line(3, 5, -1, 2, 1))


def test_a_trace_goes_to_queues_by_group_and_has_no_memory(offline):
    config = "[scheduler]\ndefault-task-memory = 1G\n[queue g1]\n[queue default]\n"
    assert [(each["at"], each["job"], each["queue"], each["user"])
            for each in events(offline, config, TRACE) if each["event"] == "finish"] == [
        (10, "1", "g1", "u7"), (10, "2", "default", "u7")]
    packed = run(offline, config, gzip.compress(TRACE.encode()), name="t.swf.gz")
    assert "Jobs finished: 2 of 2" in packed.stdout and "Tasks left out" in packed.stderr


@pytest.mark.parametrize("header", ["", "; MaxProcs: -1\n"])
def test_a_trace_that_gives_no_size_runs_on_the_configured_cpus(offline, header):
    trace = header + trace_line(1, 0, 10, 600, 1) + trace_line(2, 0, 10, 600, 1)
    assert moments(events(offline, "[node]\ncpus = 1000\n", trace), "start", "2") == [10]
    assert moments(events(offline, "[node]\ncpus = 1200\n", trace), "start", "2") == [0]


@pytest.mark.parametrize("header", ["; MaxProcs = 4", ";maxprocs:\u00a04 (2 nodes)"])
def test_a_traces_own_size_comes_before_the_configured_one(offline, header):
    trace = f"{header}\n" + trace_line(1, 0, 10, 4, 1) + trace_line(2, 0, 10, 4, 1)
    assert moments(events(offline, "[node]\ncpus = 8\n", trace), "start", "2") == [10]


def recorded(number, submitted, *tasks):
    return {"id": number, "user": "u", "queue": "default", "submitted": 1e9 + submitted,
            "request": {"cpus": 1, "memory": 1024}, "time_limit": None, "tasks": [
                {"index": index, "state": state, "attempts": [
                    {"started": 1e9 + started, "ended": ended and 1e9 + ended}
                    for started, ended in attempts]}
                for index, (state, attempts) in enumerate(tasks, 1)]}


def test_history_replays_on_the_configured_node(offline):
    history = json.dumps([
        recorded(3, 90, ("cancelled", [])),
        recorded(2.0, 50, ("running", [(60, None)])),
        recorded(1, 0, ("succeeded", [(0, 3), (5, 15)]), ("waiting", []), ("cancelled", []))])
    happened = events(offline, "[node]\nname = here\ncpus = 1\nmemory = 1G", history)
    assert [(each["at"], each["job"], each["task"], each["node"])
            for each in happened if each["event"] == "finish"] == [
        (10, "1", 1, "here"), (20, "1", 2, "here"), (80, "2", 1, "here")]


def test_an_agents_own_history_replays(agent):
    job = agent.submit("--array", "3-4", "--cpus", "0.5", "--mem", "64M", "true")
    agent.cli("wait", job)
    history = agent.cli("history", "--json").stdout
    happened = events(agent, "[node]\ncpus = 0.5\nmemory = 1G", history)
    runtimes = [task["attempts"][-1]["ended"] - task["attempts"][-1]["started"]
                for task in json.loads(history)[0]["tasks"]]
    assert [each["task"] for each in happened if each["event"] == "start"] == [3, 4]
    assert moments(happened, "finish", str(job)) == pytest.approx(
        [runtimes[0], sum(runtimes)], abs=1e-4)


def test_a_workload_as_windows_saves_it_reads_the_same(offline):
    saved = "\ufeff" + reclaim().replace("\n", "\r\n\r\n")
    assert events(offline, HALVES, saved) == events(offline, HALVES, reclaim())


@pytest.mark.parametrize("workload, complaint", [
    (lines(NODE) + '\n{"at":1,', "workload:3: this is not one JSON object"),
    (lines(NODE, submit(0, "j", runtim=1)), "workload:2: a submit line has no member 'runtim'"),
    (lines(NODE, submit(5, "j"), submit(4, "k")), "workload:3: at is earlier"),
    (lines(NODE, submit(0, "j"), submit(0, "j")), "workload:3: there is a job 'j' already"),
    (lines(submit(0, "j", mem="4")), 'workload:1: mem: "4" needs a unit'),
    (lines(submit(0, "j", tasks=1.5)), "workload:1: tasks: 1.5 is not a whole number"),
    (lines({"at": 0, "finish": "j"}), "workload:1: no earlier line submits"),
    (TRACE + "4 6 -1 3\n", "workload:5: a job's line has 18 fields"),
    (TRACE.replace(" 10 ", " ten "), "workload:2: field 4, 'ten', is not a number"),
    (trace_line(1, 0, 1, 1, 1), "MaxProcs"),
    ("; MaxProcs: 1,024\n" + trace_line(1, 0, 1, 1, 1), "workload:1: MaxProcs, '1,024'"),
    (gzip.compress(TRACE.encode(), mtime=0)[:-12], "cut short"),
    ("\n", "the workload is empty"),
    (json.dumps([NODE]), "entry 1 of the array"),
], ids=lambda value: value[-24:] if isinstance(value, str) else "gzip")
def test_a_malformed_workload_is_reported_with_its_place(offline, workload, complaint):
    result = run(offline, "", workload, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr


def test_a_second_user_gets_half_and_no_work_is_lost(offline):
    workload = lines({**NODE, "cpus": 12},
                     submit(0, "first", user="ann", tasks=40, runtime="1d"),
                     submit(3600, "second", user="bob", tasks=40, runtime="1d"))
    happened = events(offline, "", workload, "--until", "7200")
    assert moments(happened, "start", "second") == pytest.approx([3899.1] * 6)
    assert [each["ground"] for each in happened if each["event"] == "suspend"] == ["part"] * 6
    total = summary(offline, "", workload)["total"]
    assert (total["finished"], total["evictions"], total["suspensions"]) == (2, 0, 6)


def test_a_month_of_one_gpu_follows_the_guarantees(offline):
    shares = {"a": 50, "b": 30, "c": 20}
    config = "".join(f"[queue {name}]\ncapacity = {share}%\n" for name, share in shares.items())
    month = 30 * 24 * 3600
    workload = lines({**NODE, "resources": {"gpu": 1}}, *(
        submit(0, name, name, tasks=1000, runtime="1h", resources={"gpu": 1}) for name in shares))
    result = summary(offline, config, workload, "--until", str(month))
    for name, share in shares.items():
        assert 100 * result[name]["cpu_seconds"] / month == pytest.approx(share, abs=1)
    assert (result["total"]["cpu_seconds"], result["total"]["evictions"]) == (month, 0)


def test_tasks_that_never_end_take_turns_only_until_a_given_time(offline):
    workload = lines(NODE, submit(0, "one", "a", cpus=4), submit(0, "other", "b", cpus=4))
    assert summary(offline, HALVES, workload)["total"]["suspensions"] == 0
    assert summary(offline, HALVES, workload, "--until", "86400")["total"]["suspensions"] > 1


def test_a_task_that_saves_its_work_goes_on_from_there(offline):
    happened = events(offline, HALVES, reclaim(saves_work=True))
    assert [each["lost"] for each in happened if each["event"] == "evict"] == [0, 0]
    assert max(moments(happened, "finish", "borrower")) == pytest.approx(1050)
