"""Tasks' ids, the patterns of files and variables, --export, labels, and queues' aliases."""

import pytest

from tasks import run_to_end, shell


def test_each_task_has_an_id_that_no_other_gets(agent):
    array = agent.submit("-a", "3,5,9", "-o", "%i-%3a-%N", *shell("echo $CAPSCHED_TASK_ID"))
    agent.cli("wait", array)
    tasks = agent.job(array)["tasks"]
    assert [task["id"] for task in tasks] == [array + 1, array + 2, array]
    for task in tasks:
        path = agent.work / f"{task['id']}-00{task['index']}-{task['attempts'][0]['node']}"
        assert (task["output"], path.read_text()) == (str(path), f"{task['id']}\n")
    agent.restart()
    single = agent.submit(*shell("echo $CAPSCHED_TASK_ID"))
    agent.cli("wait", single)
    assert single == array + 3 == agent.task(single)["id"] == int(agent.output(single))


def test_a_repeated_submission_is_known_after_a_large_array(agent):
    job = agent.submit_raw("true", token="once", hold=True)
    agent.submit("--hold", "-a", "1-100000", "true")
    agent.submit("--hold", "true")
    agent.restart()
    assert agent.submit_raw("true", token="once", hold=True) == job


def test_a_variable_is_filled_in_when_the_task_starts(agent):
    _, output = run_to_end(
        agent, "-J", "a/%j", "-c", 1.5, "--mem", "100M", "--variable", "V=%x %q %c %m 5%%",
        "--variable", "GPUS=%g", "--variable", "CAPSCHED_QUEUE=mine",
        *shell('echo "$V,${GPUS-unset},$CAPSCHED_QUEUE"'))
    assert output == "a/%j default 2 100 5%,unset,default\n"
    for wrong, cause in ("V=%z", "%z stands for nothing in a variable"), ("V", "needs a name"):
        assert cause in agent.cli("submit", "--variable", wrong, "true", check=False).stderr


@pytest.mark.parametrize("export, expected", [
    ("none", "--"), ("A", "1--"), ("B=3,C", "-3-"), ("B=3,ALL", "1-3-")])
def test_export_chooses_the_variables(agent, export, expected):
    _, output = run_to_end(agent, "--export", export, *shell('echo "$A-$B-$C$HOME"'),
                           env={"A": "1", "B": "2"})
    assert output == f"{expected}{agent.work}\n"


@pytest.mark.parametrize("options, expected", [
    ((), "1 2"), (("--output-mode", "append"), "old 1 2"), (("--output-mode", "truncate"), "2")])
def test_the_output_mode_holds_for_every_attempt(agent, options, expected):
    (agent.work / "out").write_text("old\n")
    _, output = run_to_end(agent, *options, "-o", "out", "--retries", 1,
                           *shell("echo $CAPSCHED_ATTEMPT; false"))
    assert output.split() == expected.split()


def test_labels_are_shown_as_text(agent):
    job = agent.submit("--label", "for=Ann's\npaper", "--label", "b=", "true")
    assert agent.job(job)["labels"] == ["for=Ann's\npaper", "b="]
    assert "label for=Ann's\\npaper" in agent.cli("show", job).stdout


def test_a_queue_answers_to_its_aliases(start_agent):
    agent = start_agent("[queue lab]\n[queue lab.gpu]\n[queue other]\naliases = normal, short\n")
    job = agent.submit("--hold", "-q", "short", "true")
    assert agent.job(job)["queue"] == "other"
    assert [each["id"] for each in agent.json("jobs", "--queue", "normal")] == [job]
    assert "The queues are: lab.gpu, other." in \
        agent.cli("submit", "-q", "long", "true", check=False).stderr


@pytest.mark.parametrize("config, cause", [
    ("[queue a]\naliases = b\n[queue b]\n", "'b' already names queue b"),
    ("[queue a]\naliases = x\n[queue b]\naliases = x\n", "'x' already names queue a"),
    ("[queue a]\naliases = x\n[queue a.b]\n", "has queues below it"),
    ("[queue a]\naliases = x/y\n", "has a character")])
def test_an_alias_names_one_leaf(agent, config, cause):
    assert cause in agent.reload(config, check=False).stderr
