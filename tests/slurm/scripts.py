"""Compares what each side gives the scripts in a directory. None of their commands runs. A script
is first submitted held, which shows its array. Then one task runs with its directives and PROBE,
since Slurm settles some of the CPUs and file names only at the start."""

import itertools
import re
import shlex
import shutil
from pathlib import Path

from lines import Shell
from site_plan import Site

SITE = Site(cpus=256, memory_mib=4 << 20, gpus=8)
MIB = {"M": 1, "G": 1 << 10, "T": 1 << 20}
OF_ITS_SITE = re.compile(r"^#SBATCH\s+(-[CLMwx]|--(constraint|licenses|clusters|nodelist|exclude|"
                         r"reservation)\b).*", re.M)
GPU_MODEL = re.compile(r"(\bgpu:|--gpus[a-z-]*[= ])[A-Za-z][\w-]*:")
PROBE = """
{variables} scontrol show job "$SLURM_JOB_ID" >{report}
files="File1=$(readlink /proc/$$/fd/1) File2=$(readlink /proc/$$/fd/2)"
echo "$files" >>{report}
"""

Given = dict[str, str]


def without_its_site(text: str) -> str:
    """The guest's Slurm has none of the features, nodes and GPU models of the script's own site."""
    return GPU_MODEL.sub(r"\1", OF_ITS_SITE.sub("#", text))


def field(name: str, shown: str) -> str:
    found = re.search(rf"\b{name}=(\S+)", shown)
    return found[1] if found else ""


def directives(text: str) -> str:
    return "\n".join(itertools.takewhile(lambda line: line.lstrip()[:1] in ("", "#"),
                                         text.splitlines()[1:]))


def make_directory(path: Path, shell: Shell) -> None:
    if not path.exists():
        path.mkdir(parents=True)
        shutil.chown(path, shell.directory.owner())


def given(shell: Shell, name: str, text: str) -> Given:
    script, report = shell.directory / name, shell.directory / f"{name}.report"
    shell.environment["SCRIPT"] = f"./{name}"

    script.write_text(text)
    held = shell.once('id=$(job --hold --partition=main "$SCRIPT") && '
                      'scontrol show job "$id" && scancel "$id"')
    if held["status"]:
        return {"refused": held["stderr"].strip()}
    for stream in "StdOut", "StdErr":
        make_directory(Path(field(stream, held["stdout"])).parent, shell)

    array = field("ArrayTaskId", held["stdout"])
    one_task = f"--array={re.split('[-,%]', array)[0]}" if array else ""
    # A directive may keep these from the job.
    variables = shlex.join(["/usr/bin/env", *map("=".join, shell.environment.items())])
    script.write_text("#!/bin/sh\n" + directives(text) +
                      PROBE.format(variables=variables, report=shlex.quote(str(report))))
    ran = shell.once(f'sbatch --wait --partition=main {one_task} "$SCRIPT"')
    if ran["status"]:
        shell.once('scancel --user="$USER"')
        return {"failed": f"The task did not run. {ran['stderr']}".strip()}

    shown = report.read_text()
    [(size, unit), *_] = re.findall(r"\bmem=([\d.]+)([MGT])", shown)
    # An exclusive job has all of the node's memory here, as the manual says.
    memory = "exclusive" if "OverSubscribe=NO" in shown else f"{float(size) * MIB[unit]:.0f}M"
    files = (re.sub(r"(?<![1-9])7\d{3}(?!\d)", "$ID", field(f"File{n}", shown)) for n in (1, 2))
    return {"cpus": field("NumCPUs", shown), "memory": memory, "time": field("TimeLimit", shown),
            "array": array, **dict(zip(("output", "error"), files))}


def output_directories(results: dict[str, Given]) -> set[Path]:
    return {Path(fields[stream]).parent for fields in results.values()
            for stream in ("output", "error") if stream in fields}


def read(directory: Path) -> dict[str, str]:
    return {path.name: path.read_bytes().decode(errors="replace")
            for path in sorted(directory.iterdir()) if path.is_file() and path.name[0] != "."}


def verdict_of(mine: Given, other: Given) -> str:
    if "refused" in mine:
        return "refused"
    return "same" if mine == other and "failed" not in mine else "different"


def report(theirs: dict[str, Given], ours: dict[str, Given]) -> bool:
    """A refusal is shown, but is no fault."""
    counts = {"same": 0, "refused": 0, "different": 0}
    for name, mine in ours.items():
        verdict = verdict_of(mine, theirs[name])
        counts[verdict] += 1
        print(f"{name}: {verdict}:", *mine.values())
        if verdict != "same":
            print("    Slurm:", *theirs[name].values())
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return not counts["different"]
