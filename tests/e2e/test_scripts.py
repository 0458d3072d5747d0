"""A submitted script runs as it was submitted, and finds itself and its neighbours."""

import os
import re
import shutil
import subprocess

import pytest

from harness import wait_until
from tasks import run_to_end, shell, until_exists, wait_for_lines

SCRIPTS = {
    "job.sh": '#!/bin/sh -e\n. "$(dirname "$0")/env.sh"\necho "$NEIGHBOUR $#:$1"\necho "$0"\n',
    "job.bash": """#!/usr/bin/env bash
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
main() { . ./env.sh; echo "$NEIGHBOUR $#:$1"; echo "$0 ${BASH_SOURCE[*]} $LINENO $-"; }
(return 0 2>/dev/null) || { [[ $0 == "${BASH_SOURCE[0]}" ]] && main "$@"; }
""",
    "job.py": '''#!/usr/bin/python3 -u
"""Its documentation."""
from __future__ import annotations
import multiprocessing, sys
import mylib
def neighbour(_): return mylib.NEIGHBOUR
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(neighbour, [0]), f"{len(sys.argv) - 1}:{sys.argv[1]}")
    print(__file__, sys.argv[0], sys.path[0], __doc__, sorted(globals()))
''',
    "job.pl": """#!/usr/bin/perl -w
($directory = $0) =~ s|/[^/]*$||;
open(NEIGHBOUR, "$directory/env.sh") or die;
print <NEIGHBOUR> =~ /=(.*)/, " ", scalar(@ARGV), ":$ARGV[0]\\n$0 ", __FILE__, __LINE__, "$^W\\n";
""",
    # An interpreter that capsched knows nothing about.
    "job.mk": """#!/usr/bin/make -sf
include $(dir $(lastword $(MAKEFILE_LIST)))env.sh
a\\ b:; echo "$(NEIGHBOUR) 1:$@"
""",
}
FOUND = "found 1:a b"


def write_script(agent, name, text=None):
    code = agent.work / "my-code"
    code.mkdir(exist_ok=True)
    (code / "env.sh").write_text("NEIGHBOUR=found\n")
    (code / "mylib.py").write_text("NEIGHBOUR = 'found'\n")
    (code / name).write_text(text or SCRIPTS[name])
    (code / name).chmod(0o755)
    return code / name


def submit_waiting(agent, *command, **options):
    """Returns a job that waits, and what starts it and gives its output."""
    gate = agent.submit(*shell(until_exists("go")), **options)
    job = agent.submit("--after", gate, *command, **options)

    def finish():
        (agent.work / "go").touch()
        assert agent.wait_ended(job)["exit_code"] == 0, agent.output(job)
        return agent.output(job)

    return finish


def hidden_files(agent):
    return list(agent.work.rglob(".capsched*"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_prints_what_it_does_when_run_by_hand(agent, name):
    write_script(agent, name)
    command = [f"./my-code/{name}", "a b"]
    by_hand = subprocess.run(command, cwd=agent.work, env=agent.environment(), text=True,
                             stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True).stdout
    assert by_hand.startswith(FOUND)
    assert run_to_end(agent, *command)[1] == by_hand
    wait_until(lambda: not hidden_files(agent), "the copy to be removed")


@pytest.mark.parametrize("change", ["edit", "delete"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_that_changes_while_its_job_waits_runs_as_it_was(agent, name, change):
    script = write_script(agent, name)
    finish = submit_waiting(agent, script, "a b")
    script.write_text("#!/bin/sh\necho edited\n") if change == "edit" else script.unlink()
    assert finish().startswith(FOUND)
    wait_until(lambda: not hidden_files(agent), "the copy to be removed")


def test_a_changed_script_that_is_reached_through_a_link_finds_both_directories(agent):
    script = write_script(agent, "both.sh", '#!/bin/sh\ndirname "$0"; dirname "$(realpath "$0")"\n')
    (agent.work / "link").symlink_to(script)
    finish = submit_waiting(agent, "./link")
    script.write_text("")
    assert finish().splitlines() == [".", str(script.parent)]
    wait_until(lambda: not hidden_files(agent), "the copy and its link to be removed")


def test_a_script_runs_though_its_directory_is_gone(agent):
    script = write_script(agent, "self.sh", '#!/bin/sh\n[ "$1" ] && echo "$0" || exec "$0" again\n')
    finish = submit_waiting(agent, script)
    shutil.rmtree(script.parent)
    copy = finish().strip()
    assert os.path.basename(copy) == "self.sh"
    wait_until(lambda: not os.path.exists(os.path.dirname(copy)), "the copy to be removed")


@pytest.mark.fallback
@pytest.mark.parametrize("name, is_edited", [("job.mk", False), ("job.py", True)])
def test_a_script_in_a_read_only_directory_finds_its_neighbours(agent, name, is_edited):
    script = write_script(agent, name)
    finish = submit_waiting(agent, script, "a b")
    if is_edited:
        script.write_text("")
    script.parent.chmod(0o555)
    assert finish().startswith(FOUND)
    script.parent.chmod(0o755)


@pytest.mark.parametrize("interpreter", ["/bin/sh", "/bin/bash"])
def test_a_shell_script_that_is_rewritten_while_it_runs_goes_on_as_it_was(agent, interpreter):
    text = f"#!{interpreter}\necho begun\n{until_exists('go')}\n{'#' * 20000}\necho as submitted\n"
    script = write_script(agent, "long.sh", text)
    job = agent.submit(script)
    wait_for_lines(agent.work / f"capsched-{job}.out")
    script.write_text(text.replace("as submitted", "as rewritten"))
    (agent.work / "go").touch()
    agent.wait_ended(job)
    assert agent.output(job) == "begun\nas submitted\n"


@pytest.mark.parametrize("line", ["#!/bin/sh\necho {}", "#!/usr/bin/python3\nprint({})",
                                  "#!/usr/bin/make -sf\nall:; echo {}"])
def test_a_loop_that_rewrites_one_script_gets_each_version_run(agent, line):
    jobs = [agent.submit(write_script(agent, "generated", line.format(number) + "\n"))
            for number in range(8)]
    for job in jobs:
        agent.wait_ended(job)
    assert [agent.output(job) for job in jobs] == [f"{number}\n" for number in range(8)]


def test_the_copy_is_removed_after_a_restart_and_a_kill(agent):
    job = agent.submit(write_script(agent, "slow.mk", "#!/usr/bin/make -sf\nall:; sleep 1000\n"))
    wait_until(lambda: hidden_files(agent), "the copy")
    agent.restart()
    agent.cli("cancel", "--now", job)
    wait_until(lambda: not hidden_files(agent), "the copy to be removed")


def test_a_script_without_a_first_line_is_run_by_the_shell_that_would_run_it(agent):
    script = write_script(agent, "plain", '[[ $0 ]] && basename "$0"\n')
    assert run_to_end(agent, script, env={"SHELL": "/bin/bash"})[1] == "plain\n"


@pytest.mark.parametrize("option, variables", [("-l", {}), ("", {"BASH_ENV": "~/.bash_profile"})])
def test_the_files_that_bash_reads_first_find_themselves_too(agent, option, variables):
    (agent.work / ".bash_profile").write_text("FIRST=${BASH_SOURCE[0]}\n")
    script = write_script(agent, "first.sh", f'#!/bin/bash {option}\necho "$FIRST ${{0%/*}}"\n')
    output = run_to_end(agent, script, env=variables)[1]
    assert output.splitlines()[-1] == f"{agent.work}/.bash_profile {script.parent}"


def test_a_copy_that_is_submitted_again_does_not_get_a_longer_name(agent):
    script = write_script(agent, ".capsched-1.0-0123abcd-job.mk",
                          '#!/usr/bin/make -sf\nall:; echo $(notdir $(MAKEFILE_LIST))\n')
    assert re.fullmatch(r"\.capsched-1\.0-\w{8}-job\.mk\n", run_to_end(agent, script)[1])
