"""Many submissions over one connection. The calls are encoded before the clock starts and the
answers decoded after it stops, so that the client only copies bytes."""

import json
import secrets
import threading
import time

from harness import Client


def encode_submissions(client: Client, count: int) -> bytes:
    """Each has a token of its own, as the command's have."""
    environment = [f"{name}={text}" for name, text in client.environment().items()]
    call = {"method": "io.capsched.Submit",
            "parameters": {"command": ["/bin/true"], "directory": str(client.work), "umask": 0o22,
                           "environment": environment, "token": "TOKEN"}}
    before, _, after = json.dumps(call, separators=(",", ":")).partition("TOKEN")
    return "".join(f"{before}{secrets.token_hex(16)}{after}\0" for _ in range(count)).encode()


def submit_many(client: Client, count: int) -> float:
    """Returns the seconds from the first byte sent to the last answer."""
    calls = encode_submissions(client, count)
    chunks, answered = [], 0
    with client.connect() as connection:
        connection.socket.settimeout(600)
        sender = threading.Thread(target=connection.socket.sendall, args=(calls,), daemon=True)
        started = time.perf_counter()
        sender.start()
        while answered < count:
            chunks.append(connection.socket.recv(1 << 18))
            if not chunks[-1]:
                raise ConnectionError("The agent closed the connection")
            answered += chunks[-1].count(b"\0")
        elapsed = time.perf_counter() - started
        sender.join()
    answers = [json.loads(answer) for answer in b"".join(chunks).split(b"\0")[:-1]]
    for answer in answers:
        assert "error" not in answer, answer
    assert len({answer["parameters"]["id"] for answer in answers}) == count
    return elapsed
