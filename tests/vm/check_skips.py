"""Fails if a test was skipped in some run and ran in none. The arguments are JUnit reports."""

import sys
from pathlib import Path
from xml.etree import ElementTree

PREVIOUS_RELEASE = Path(__file__).resolve().parents[2] / "build/previous"


def never_ran(reports: list[str]) -> dict[str, str]:
    ran, skipped = set(), {}
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            name = f"{case.get('classname')}::{case.get('name')}"
            skip = case.find("skipped")
            if skip is None:
                ran.add(name)
            else:
                skipped[name] = skip.get("message", "")
    return {name: reason for name, reason in skipped.items() if name not in ran}


def is_excused(reason: str) -> bool:
    """Sources without git's history cannot build the last release."""
    return reason.startswith("needs the last release") and not PREVIOUS_RELEASE.exists()


def main() -> int:
    missed = never_ran(sys.argv[1:])
    for name, reason in sorted(missed.items()):
        print(f"Ran nowhere: {name}: {reason}")
    return 0 if all(map(is_excused, missed.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
