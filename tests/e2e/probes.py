"""Tasks that say which device files they may open."""

from typing import Any

from harness import Client, wait_until

# Prints a line of the files that it may open, now and for each SIGUSR1.
PROBE = """
probe() {
    for file; do
        case $( (: <"$file") 2>&1) in
        *"not permitted"*) ;;
        *"No such device"* | "") printf '%s ' "$file" ;;
        *) printf 'error ' ;;
        esac
    done
    echo
}
trap 'probe "$@"' USR1
probe "$@"
sleep 600 &
while :; do wait; done
"""


def submit_probe(client: Client, files: list[str], *options: object, prelude: str = "",
                 **keywords: Any) -> int:
    return client.submit("--mem", "64M", *options, "--", "sh", "-c", prelude + PROBE, "probe",
                         *files, **keywords)


def report(client: Client, job: int, line: int = 0) -> set[str]:
    def lines() -> list[str]:
        text = client.output(job)
        return text.split("\n") if text.count("\n") > line else []

    return set(wait_until(lines, f"job {job} to try its devices")[line].split())
