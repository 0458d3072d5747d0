"""Gives Slurm and then capsched the same work, and compares. It takes over the machine, so it runs
in the guest only: use `make test-slurm`."""

import contextlib
import json
import os
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator

import compare
import lines
import our_slurm
import real_slurm
import scripts
from harness import User
from harness.machine import SYSTEM_PATH, Programs
from site_plan import Site

USER = "alice"
WORK = Path("/tmp/work")
RECORDED = Path("recorded.json")
LINES = [line for path in sorted(Path(__file__).with_name("lines").iterdir())
         for line in lines.read(path)]


def new_shell(**variables: str) -> lines.Shell:
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    shutil.chown(WORK, USER)
    return lines.Shell(WORK, User.named(USER), {"PATH": SYSTEM_PATH, "HOME": f"/home/{USER}",
                                                "USER": USER, "LANG": "C.UTF-8", **variables})


@contextlib.contextmanager
def slurm(site: Site, accounting: bool) -> Iterator[lines.Shell]:
    real_slurm.start(site, USER, accounting)
    yield new_shell()
    real_slurm.stop()


@contextlib.contextmanager
def capsched(site: Site) -> Iterator[lines.Shell]:
    with tempfile.TemporaryDirectory() as copies:
        agent = our_slurm.start(site, Programs.copied(Path("build"), Path(copies)))
        with contextlib.closing(agent):
            yield new_shell(CAPSCHED_SOCKET=str(agent.socket), **agent.slurm_path())


def kept(name: str, results: Any) -> Any:
    Path(f"/results/{name}.json").write_text(json.dumps(results, indent=1))
    return results


def run_lines(side: str, shell: lines.Shell) -> list[compare.Result]:
    results = []
    for number, line in enumerate(LINES):
        if number % 50 == 0:
            print(f"  {side}: line {number} of {len(LINES)}, {time.monotonic():.0f} s after boot",
                  flush=True)
        results.append(shell.run(line))
    return kept(side, results)


def slurms_answers() -> list[compare.Result]:
    if not RECORDED.exists():
        with slurm(Site(), accounting=True) as shell:
            return run_lines("slurm", shell)
    results: list[compare.Result] = json.loads(RECORDED.read_text())
    if [result["command"] for result in results] != [line.command for line in LINES]:
        sys.exit("The lines have changed since Slurm ran them. Leave out RECORDED.")
    return results


def compare_lines() -> bool:
    theirs = slurms_answers()
    with capsched(Site()) as shell:
        ours = run_lines("capsched", shell)
        return compare.report(LINES, theirs, ours)


def compare_scripts(texts: dict[str, str]) -> bool:
    # With accounts, Slurm would refuse those of other sites.
    with slurm(scripts.SITE, accounting=False) as shell:
        theirs = {name: scripts.given(shell, name, scripts.without_its_site(text))
                  for name, text in texts.items()}
    with capsched(scripts.SITE) as shell:
        # Without its directory, a job is refused here and fails later in Slurm.
        for directory in scripts.output_directories(theirs):
            scripts.make_directory(directory, shell)
        ours = {name: scripts.given(shell, name, text) for name, text in texts.items()}
        return scripts.report(kept("slurm-scripts", theirs), ours)


def main() -> None:
    if socket.gethostname() != "guest" or "GUEST_CGROUP" not in os.environ:
        sys.exit(__doc__)
    directory = Path("scripts")
    same = compare_scripts(scripts.read(directory)) if directory.exists() else compare_lines()
    sys.exit(0 if same else 1)


if __name__ == "__main__":
    main()
