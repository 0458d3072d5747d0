"""Compares what each side gives the scripts in a directory. They are submitted held, and cancelled,
so none runs."""

import re
from pathlib import Path

from lines import Shell
from site_plan import Site

SITE = Site(cpus=256, memory_mib=4 << 20, gpus=8)
FIELDS = ("NumCPUs", "mem", "TimeLimit", "ArrayTaskId", "StdOut", "StdErr")
MIB = {"M": 1, "G": 1 << 10, "T": 1 << 20}
OF_ITS_SITE = re.compile(r"^#SBATCH\s+(-[CLMwx]|--(constraint|licenses|clusters|nodelist|exclude|"
                         r"reservation)\b).*", re.M)
GPU_MODEL = re.compile(r"\bgpu:[A-Za-z][\w-]*:")
# Slurm shows this for the index of an array that has not started, and capsched the last index.
NO_INDEX = "4294967294"

Given = dict[str, str]


def without_its_site(text: str) -> str:
    """The guest's Slurm has none of the features, nodes and GPU models of the script's own site."""
    return GPU_MODEL.sub("gpu:", OF_ITS_SITE.sub("#", text))


def given(shell: Shell, name: str, text: str) -> Given:
    (shell.directory / name).write_text(text)
    shell.environment["SCRIPT"] = f"./{name}"
    result = shell.once('id=$(job --hold --partition=main "$SCRIPT") && '
                        'scontrol show job "$id" && scancel "$id"')
    if result["status"]:
        return {"refused": result["stderr"].strip()}
    shown = re.sub(r"(?<![1-9])7\d{3}(?![\dM])", "$ID", result["stdout"])
    for pattern, meaning in ("%N", "guest"), ("%J", "$ID"), ("/./", "/"):
        shown = shown.replace(pattern, meaning)
    fields = {field: found[1] for field in FIELDS
              if (found := re.search(rf"\b{field}=([^\s{',' * (field == 'mem')}]+)", shown))}
    for stream in "StdOut", "StdErr":
        last = re.split("[-,]", re.sub("[:%].*", "", fields.get("ArrayTaskId", "")))[-1]
        fields[stream] = fields[stream].replace(NO_INDEX, last)
    if "OverSubscribe=NO" in shown:
        # Slurm widens an exclusive job only when it starts.
        return {**fields, "NumCPUs": "exclusive", "mem": "exclusive"}
    fields["mem"] = f"{float(fields['mem'][:-1]) * MIB[fields['mem'][-1]]:.0f}M"
    return fields


def output_directories(results: dict[str, Given]) -> set[Path]:
    return {Path(fields[stream]).parent for fields in results.values()
            for stream in ("StdOut", "StdErr") if stream in fields}


def read(directory: Path) -> dict[str, str]:
    return {path.name: path.read_bytes().decode(errors="replace")
            for path in sorted(directory.iterdir()) if path.is_file() and path.name[0] != "."}


def report(theirs: dict[str, Given], ours: dict[str, Given]) -> bool:
    """A refusal is shown, but is no fault."""
    counts = {"same": 0, "refused": 0, "different": 0}
    for name, mine in ours.items():
        other = theirs[name]
        verdict = "same" if mine == other else "refused" if "refused" in mine else "different"
        counts[verdict] += 1
        print(f"{name}: {verdict}:", *mine.values())
        if verdict != "same":
            print("    Slurm:", *other.values())
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return not counts["different"]
