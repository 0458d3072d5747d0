"""The command line with no agent behind it: parsing, help, the man page and completions."""

import json
import re
import shlex
import shutil
import subprocess

import pytest


def verbs(client):
    return re.findall(r"^  ([a-z-]+)  ", client.cli("--help").stdout, re.MULTILINE)


def options(help_text):
    return re.findall(r"^  (?:-\w, |    )(--[a-z-]+)", help_text, re.MULTILINE)


@pytest.mark.parametrize("words, complaint", [
    ("", "Name a verb"),
    ("sumbit true", "Did you mean 'submit'?"),
    ("submit --queu a true", "Did you mean '--queue'?"),
    ("submit -mem 1G true", "Did you mean '--mem'?"),
    ("submit", "needs COMMAND"),
    ("submit --name", "needs a value"),
    ("submit --exclusive=no true", "takes no value"),
    ("submit --mem 500 true", "as in 500M or 500G"),
    ("submit --time 30 true", "as in 30s, 30min or 30h"),
    ("submit --mem 0 true", "above zero"),
    ("submit --cpus 0 true", "at least 0.001"),
    ("submit --gpus 1/0 true", "such as 1/3"),
    ("submit --resource licence true", "licence=1"),
    ("submit -a 9-1 true", "ends before it begins"),
    ("submit -a 1-9%0 true", "is no range"),
    ("submit --after 1,x true", "is no job id"),
    ("submit --on-reclaim pause true", "requeue, cancel and suspend"),
    ("show 1 2", "'2' is one too many"),
    ("wait 1 x", "'x' is no job id"),
    ("cancel", "needs a job's id"),
    ("cancel 1 --me", "not both"),
    ("update 1", "Say what to change"),
    ("update 1.2 --mem 1G", "Name the job"),
    ("history --since 7", "such as 7d"),
    ("history --since 2030-02-30", "such as 7d"),
    ("usage --csv --json", "not both"),
    ("usage --by team", "neither user nor queue"),
    ("drain --timeout 5", "unit"),
    ("metrics --listen localhost", "needs a port"),
    ("jobs --state runing", "Did you mean 'running'?"),
])
def test_bad_usage_exits_2_with_the_fix(offline, words, complaint):
    result = offline.cli(*words.split(), check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_a_complaint_escapes_what_was_typed(offline):
    assert r"'\x1b[2J'" in offline.cli("\x1b[2J", check=False).stderr


@pytest.mark.parametrize("words, status", [("jobs", 1), ("wait 1", 1), ("run true", 125)])
def test_without_an_agent_the_next_step_is_named(offline, words, status):
    result = offline.cli(*words.split(), check=False)
    assert result.returncode == status
    assert f"no socket at {offline.socket}. Start capschedd" in result.stderr


@pytest.mark.parametrize("words", ["--socket other jobs", "jobs --socket=other"])
def test_socket_option_overrides_the_environment_on_either_side_of_the_verb(offline, words):
    assert "no socket at other." in offline.cli(*words.split(), check=False).stderr


def test_doctor_describes_the_machine_when_no_agent_answers(offline):
    result = offline.cli("doctor", check=False)
    assert result.returncode == 1
    assert re.search(r"^Cgroups +(v1|v2|hybrid|none)$", result.stdout, re.MULTILINE)
    assert "Next step" in result.stdout
    assert json.loads(offline.cli("doctor", "--json", check=False).stdout)["agent"] is False


def test_lost_output_is_a_failure(offline):
    with open("/dev/full", "w") as full:
        result = offline.cli("--help", stdout=full, check=False)
    assert result.returncode == 1
    assert "Cannot write to standard output" in result.stderr


def test_help_and_man_page_have_every_verb_and_option(offline):
    manual = offline.cli("help", "--man").stdout.replace("\\-", "-")
    sections = {text.split()[0]: text for text in manual.split('\n.SS "')[1:]}
    assert list(sections) == verbs(offline)
    for verb, section in sections.items():
        text = offline.cli(verb, "--help").stdout
        assert re.search(rf"^Examples?:\n  .*capsched {verb}", text, re.MULTILINE)
        missing = {name for name in options(text) if name not in section}
        assert missing == {"--socket", "--help"}, verb


def test_man_page_formats_without_a_warning(offline):
    if not shutil.which("groff"):
        pytest.skip("needs groff")
    result = subprocess.run(["groff", "-man", "-ww", "-z"], text=True, capture_output=True,
                            input=offline.cli("help", "--man").stdout)
    assert (result.returncode, result.stderr) == (0, "")


def complete(client, *words):
    script = client.cli("completion", "bash").stdout + f"""
        COMP_WORDS=({shlex.join([str(client.programs.capsched), *words])})
        COMP_CWORD={len(words)}
        _capsched
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return subprocess.run(["bash"], input=script, text=True, stdout=subprocess.PIPE, check=True,
                          cwd=client.work, env=client.environment()).stdout.split()


def test_bash_completes_verbs_options_and_values(offline):
    (offline.work / "data.txt").touch()
    assert complete(offline, "") == verbs(offline)
    assert complete(offline, "--socket", "x", "subm") == ["submit"]
    assert complete(offline, "submit", "--") == options(offline.cli("submit", "-h").stdout)
    assert complete(offline, "run", "--on-reclaim", "s") == ["suspend"]
    assert complete(offline, "run", "--on-reclaim", "=", "c") == ["cancel"]
    assert complete(offline, "run", "-t", "1", ":", "00", ":", "00", "--pt") == ["--pty"]
    assert complete(offline, "run", "cat", "da") == ["data.txt"]
    assert complete(offline, "run", "cat", "--me") == []


def test_bash_completes_ids_and_queues_from_the_agent(agent):
    job = agent.submit("sleep", "600")
    assert complete(agent, "cancel", "") == [str(job)]
    assert complete(agent, "submit", "-q", "") == ["default"]


def test_zsh_completions_parse_and_have_every_verb(offline):
    script = offline.cli("completion", "zsh").stdout
    assert re.findall(r"^    ([a-z-]+)\)$", script, re.MULTILINE) == verbs(offline)
    if not shutil.which("zsh"):
        pytest.skip("needs zsh")
    subprocess.run(["zsh", "-n"], input=script, text=True, check=True)
