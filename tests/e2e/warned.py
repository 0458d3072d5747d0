"""A program that saves its work when it is warned, for the tests of warnings."""

from pathlib import Path

from harness import Client, wait_until

# Its handler is installed before its workers are made, so they have it too. It notes each signal,
# and finishes saving, with its workers' help, only once the test has made the file `go`.
TRAIN = """\
import concurrent.futures, multiprocessing, os, signal, sys, time

def note(name, text):
    with open(name, "a") as file:
        print(text, file=file)

def on_warning(number, frame):
    note("signals", f"{multiprocessing.current_process().name} {signal.Signals(number).name}")

signal.signal(signal.SIGTERM, on_warning)
signal.signal(signal.SIGUSR1, on_warning)
if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1] if sys.argv[1:] else "fork")
    with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
        workers_work = lambda: list(pool.map(abs, [-1, -2])) == [1, 2]
        assert workers_work()
        note("ready", os.getpid())
        while not (os.path.exists("signals") and os.path.exists("go")):
            time.sleep(0.02)
        assert workers_work()
        print("\\n".join(map(str, range(30000))))
        print("saved")
"""
COMMAND = "/usr/bin/python3 -IS train.py"
PRINTED = "".join(f"{number}\n" for number in range(30000)) + "saved\n"


def submit(client: Client, script: str, *options: object, shell: str = "bash",
           **more: object) -> int:
    """Returns once the program is ready. TRAIN in the script stands for it."""
    (client.work / "train.py").write_text(TRAIN)
    job = client.submit(*options, shell, "-c", script.replace("TRAIN", COMMAND), **more)
    wait_for(client.work / "ready")
    return job


def wait_for(path: Path) -> str:
    return wait_until(lambda: path.read_text() if path.exists() else "", f"the file {path.name}")


def let_it_save(client: Client) -> None:
    wait_for(client.work / "signals")
    (client.work / "go").touch()


def signals(client: Client) -> list[str]:
    return (client.work / "signals").read_text().splitlines()
