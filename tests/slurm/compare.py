"""Says where two runs of the same lines differ."""

import difflib
import re
from pathlib import Path
from typing import Any

from lines import Line

Result = dict[str, Any]
DIFFERENCES = dict(line.split(None, 1)
                   for line in Path(__file__).with_name("differences.txt").read_text().splitlines()
                   if not line.startswith("#"))
MANUAL = Path(__file__).resolve().parents[2] / "docs/slurm.md"


def normalized(result: Result) -> list[str]:
    """Errors have words of their own here, so it counts only whether there was one."""
    names = {number: f"${name}" for name, number in result["ids"].items()}
    text = re.sub(r"(?<![1-9])7\d{3}(?!\d)", lambda id: names.get(id[0], "$ID"), result["stdout"])
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "$WHEN", text)
    text = re.sub(r"\b00:0[0-4]:\d\d\b", "$ELAPSED", text)
    if "squeue" in result["command"]:
        text = re.sub(r"(?<![\d:])\d:\d\d(?![\d:])", "$ELAPSED", text)
    return [*text.split("\n"), f"status {result['status']}",
            *["and a message on standard error"] * bool(result["stderr"])]


def fault(line: Line, theirs: Result, ours: Result) -> str:
    """What is wrong with one line, or nothing."""
    if line.verb or line.name:
        return "".join(f"It failed with {side}: {result['stderr']}\n"
                       for side, result in (("Slurm", theirs), ("capsched", ours))
                       if result["status"])
    changes = list(difflib.unified_diff(normalized(theirs), normalized(ours), "Slurm", "capsched",
                                        lineterm="", n=1))
    if not line.difference:
        return "\n".join([*changes, theirs["stderr"] + ours["stderr"]]) if changes else ""
    if line.difference not in DIFFERENCES:
        return f"differences.txt has no {line.difference}.\n"
    return "" if changes else f"The difference {line.difference} has gone.\n"


def report(lines: list[Line], theirs: list[Result], ours: list[Result]) -> bool:
    faults = [f"$ {line.command}\n{text}"
              for line, *results in zip(lines, theirs, ours) if (text := fault(line, *results))]
    listed = [line.difference for line in lines if line.difference]
    faults += [f"No line shows the difference {key}." for key in DIFFERENCES if key not in listed]
    rows = [row for row in MANUAL.read_text().splitlines() if row.startswith("|")]
    faults += [f"No row of the manual has the difference {key}."
               for key, words in DIFFERENCES.items() if not any(words in row for row in rows)]
    compared = sum(not (line.verb or line.name) for line in lines)
    print(*faults, f"{compared} lines compared; {len(listed)} have one of the "
          f"{len(DIFFERENCES)} known differences; {len(faults)} faults", sep="\n")
    return not faults
