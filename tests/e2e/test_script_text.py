"""What is read from a script's text: its directives, other schedulers', and its line ends."""

import pytest

from test_cli_submit import request_of

OPTIONS = {"name": "read", "resources": {"cpus": 2}}
HUGE = "#\n" * 2**18
PAYLOAD = "exit\n\0\1\2"
# How a script is given, and what follows its text.
WAYS = {
    "by-path": (["./job.sh"], ""),
    "in-place": (["--in-place", "./job.sh"], ""),
    "huge": (["./job.sh"], HUGE),
    "payload": (["./job.sh"], PAYLOAD),
    "interpreter": (["bash", "job.sh", "argument"], ""),
    "interpreter-options": (["/bin/bash", "-eo", "pipefail", "job.sh"], ""),
    "python": (["python3.11", "-u", "-W", "ignore", "job.sh"], ""),
}


def write(client, text, name="job.sh"):
    path = client.work / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    path.chmod(0o755)


def refusal(client, *command, verb="submit", **options):
    result = client.cli(verb, *command, check=False, **options)
    assert result.returncode == 2, result.stderr
    return result.stderr


def options_of(client, *command):
    [request] = request_of(client, *command)
    return {key: request[key] for key in OPTIONS if key in request}


@pytest.mark.parametrize("line", [
    "#PBS -l nodes=1", "#PBS\t-N name", "#BSUB -n 4", "#$ -cwd", "#$-pe smp 4",
    "  #BSUB -n 4", "#BSUB\u00a0\u2013n 4", "#BSUB -n 4\r",
])
def test_a_header_for_another_scheduler_alone_is_refused(offline, line):
    write(offline, f"#!/bin/sh\n# About.\n{line}\n#PBS -q long\n\necho ran\n")
    for verb in ("submit", "run"):
        complaint = refusal(offline, "-c", "4", "./job.sh", verb=verb)
        assert "./job.sh:3: " in complaint and "Add #CAPSCHED lines" in complaint


@pytest.mark.parametrize("way", WAYS)
def test_a_header_counts_however_the_script_is_given(offline, way):
    command, tail = WAYS[way]
    write(offline, f"#!/bin/sh\n#BSUB -n 2\necho ran\n{tail}")
    assert "job.sh:2: #BSUB" in refusal(offline, *command)
    write(offline, f"#!/bin/sh\n#SBATCH -J read\necho ran\n{tail}")
    assert options_of(offline, *command)["name"] == "read"
    write(offline, f"#!/bin/sh\n#SBATCH -c 3\n#CAPSCHED -c 2 -J read\necho ran\n{tail}")
    assert options_of(offline, *command) == OPTIONS


def test_a_header_counts_without_an_interpreter_line_or_leave_to_execute(offline):
    (offline.work / "job.sh").write_text("#PBS -N name\necho ran\n")
    assert "job.sh:1: #PBS" in refusal(offline, "job.sh")


def test_a_header_counts_in_a_script_on_the_path(agent):
    (agent.work / "bin").mkdir()
    env = {"PATH": f"{agent.work}/bin:/usr/bin:/bin"}
    write(agent, "#!/bin/sh\n#BSUB -n 2\n", "bin/tool")
    assert "bin/tool:2: #BSUB" in refusal(agent, "tool", env=env)
    write(agent, "#!/bin/sh\n#CAPSCHED -c 2\necho $CAPSCHED_CPUS\n", "bin/tool")
    assert agent.cli("run", "tool", env=env).stdout == "2\n"


@pytest.mark.parametrize("header", [
    "#$Id$", "#$Id: job.sh,v 1.2 $", "#$cmd -x", "#$ ./job.sh -v", "#$1 - the input",
    "#$ - a price", "#PBS is not used here", "##SBATCH -n 4", "# SBATCH -n 4", "#SBATCH",
    "#SBATCH -n 4\n#CAPSCHED", "cat >inner <<END\n#SBATCH -n 4\nEND", "##CAPSCHED -c 2",
    "#CAPSCHED_SOCKET=/tmp/x", "#capschedd --config x", "#capsched-1.out has the log",
    "# Caf\u00e9\u00a0\u2013 \u201cnotes\u201d",
])
def test_a_line_that_only_resembles_a_directive_stops_nothing(agent, header):
    write(agent, f"#!/bin/sh\n{header}\necho $CAPSCHED_CPUS\n")
    result = agent.cli("run", "./job.sh")
    assert (result.stdout, result.stderr) == ("1\n", "")


@pytest.mark.parametrize("command", [["cat", "job.sh"], ["python3", "-m", "job.sh"],
                                     ["env", "A=1", "./job.sh"], ["sh", "-c", "./job.sh"]])
def test_the_options_of_a_script_that_is_only_an_argument_are_said_to_be_unread(offline, command):
    write(offline, "#!/bin/sh\n#CAPSCHED -c 2 -J read\n")
    assert options_of(offline, *command) == {}
    assert "job.sh:2: The options in this script are not read" in \
        offline.cli("submit", *command, check=False).stderr


@pytest.mark.parametrize("line, cause", [
    ("#CAPSCHED\u00a0-c 2", "no-break space (U+00A0)"),
    (b"#CAPSCHED\xa0-c 2", "no-break space (U+00A0)"),
    ("\u00a0#CAPSCHED -c 2", "U+00A0"),
    ("#CAPSCHED\u202f-c 2", "U+202F"),
    ("#CAPSCHED\u3000-c 2", "U+3000"),
    ("#CAPSCHED\u200b-c 2", "invisible character (U+200B)"),
    ("\ufeff#CAPSCHED -c 2", "U+FEFF"),
    ("#\u200bCAPSCHED -c 2", "U+200B"),
    ("#CAP\u00adSCHED -c 2", "U+00AD"),
    ("\uff03CAPSCHED -c 2", "U+FF03"),
    ("#CAPSCHED -J name\u00a0-c\u00a02", "U+00A0"),
    ("#CAPSCHED -o out.txt\u200e", "U+200E"),
    ("#CAPSCHED \u2013c 2", "dash (U+2013)"),
    ("#CAPSCHED --name=\u201cname\u201d", "quote (U+201C)"),
    ("#CAPSCHED--cpus 2", "and a space"),
    ("#CAPSCHED: -c 2", "and a space"),
    ("#CAPSHED -c 2", "Begin it with '#CAPSCHED'"),
])
def test_a_directive_that_cannot_be_read_is_refused_with_the_cause(offline, line, cause):
    write(offline, b"#!/bin/sh\n" + (line if isinstance(line, bytes) else line.encode()) + b"\n")
    complaint = refusal(offline, "./job.sh")
    assert "./job.sh:2: " in complaint and cause in complaint


def test_typographic_characters_may_be_in_values_and_comments(offline):
    write(offline, "#!/bin/sh\n\u00a0\n#CAPSCHED -J 'a\u00a0b' --mem 1\u00a0G # \u201cwhy\u201d\n"
                   "#CAPSCHED -o Bob\u2019s\n")
    [request] = request_of(offline, "./job.sh")
    assert (request["name"], request["resources"], request["output"]) == \
        ("a\u00a0b", {"memory": 2**30}, "Bob\u2019s")


@pytest.mark.parametrize("first", ["set -e", '"""What it\'s for."""', "echo \"it's\""])
def test_a_directive_below_the_first_command_is_refused(offline, first):
    write(offline, f"#!/bin/sh\n{first}\n#CAPSCHED -c 2\n")
    assert "job.sh:3: " in refusal(offline, "./job.sh")


@pytest.mark.parametrize("body", ["cat <<END\n#CAPSCHED -c 2\nEND", "echo '\n#CAPSCHED -c 2'"])
def test_a_script_may_write_the_directives_of_another(agent, body):
    write(agent, f"#!/bin/sh\n{body}\necho $CAPSCHED_CPUS\n")
    assert agent.cli("run", "./job.sh").stdout.endswith("#CAPSCHED -c 2\n1\n")


def test_a_directive_that_a_formatter_has_spaced_is_pointed_out(offline):
    write(offline, "#!/usr/bin/python3\n# CAPSCHED -c 2\n")
    assert "job.sh:2: This line is only a comment" in \
        offline.cli("submit", "./job.sh", check=False).stderr


def test_a_script_in_utf_16_is_refused(offline):
    write(offline, "#!/bin/sh\n#CAPSCHED -c 2\n".encode("utf-16"))
    assert "UTF-16" in refusal(offline, "./job.sh")


@pytest.mark.parametrize("ends", [("\n", "\r\n", "\r\n"), ("\r\n", "\n", "\r\n"),
                                  ("\n", "\n", "\r"), ("\r", "\r", "\r")])
@pytest.mark.parametrize("verb", ["submit", "run"])
def test_any_mix_of_line_ends_gives_the_same_result(agent, verb, ends):
    lines = ("#!/bin/sh", "#CAPSCHED -c 2", "echo $CAPSCHED_CPUS >res.txt")
    write(agent, "".join(line + end for line, end in zip(lines, ends)))
    agent.cli(verb, "./job.sh")
    agent.cli("wait", 1)
    assert [path.read_bytes() for path in agent.work.glob("res.txt*")] == [b"2\n"]
    assert (agent.work / "res.txt").exists()


@pytest.mark.parametrize("text, data", [
    (b"cat >data <<'END'\na,b\r\n1,2\r\nEND\n", b"a,b\r\n1,2\r\n"),
    (b"cat >data <<'END'\r\na,b\r\nEND\r\n", b"a,b\n"),
    (b"x=$((1 << 2))\necho $x >data\r\n", b"4\n"),
    (b'tail -n 2 "$0" >data\r\nexit 0\na,b\r\n1,2\r\n', b"a,b\r\n1,2\r\n"),
    (b'exec tail -n 2 "$0" >data\r\n\x1f\x8b\r\n\xff\r\n', b"\x1f\x8b\r\n\xff\r\n"),
], ids=["here-document", "pasted-here-document", "shift", "text-payload", "binary-payload"])
def test_carriage_returns_that_are_data_stay(agent, text, data):
    write(agent, b"#!/bin/sh\n" + text)
    agent.cli("wait", agent.submit("./job.sh"))
    assert (agent.work / "data").read_bytes() == data
