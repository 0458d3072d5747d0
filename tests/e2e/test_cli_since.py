"""The moments that --since takes."""

import json
import socket
import time

import pytest

MOMENT = 1767607200  # 2026-01-05 10:00:00 UTC
SUMMER = MOMENT + 181 * 86400  # the same time on 5 July
BERLIN = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}


def since_sent(client, text):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(client.socket))
        listener.listen()
        listener.settimeout(10)
        history = client.popen("history", f"--since={text}", env=BERLIN)
        with listener.accept()[0] as connection:
            call = json.loads(connection.recv(65536)[:-1])
            connection.sendall(b'{"parameters":{"jobs":[]}}\0')
            history.communicate()
    client.socket.unlink()
    return call["parameters"]["since"]


@pytest.mark.parametrize("text, moment", [
    *((text, MOMENT) for text in (
        "2026-01-05T10:00:00Z", "2026-01-05t10:00:00z", "2026-01-05T10:00Z", "20260105T100000Z",
        "2026-01-05T15:30:00+05:30", "2026-01-05 02:00:00 -0800", "2026-01-05T12+02:00",
        "2026-01-05 10:00:00+00", "2026-01-05 11:00", "2026/01/05 11:00:00",
        " 2026-01-05\u00a010:00 UTC\r", "Mon 2026-01-05 11:00:00 CET",
        "Mon Jan  5 10:00:00 UTC 2026", "Mon Jan  5 11:00:00 AM CET 2026",
        "Mon 05 Jan 2026 11:00:00 AM CET", "Mon  5 Jan 10:00:00 GMT 2026",
        "Mon, 05 Jan 2026 05:00:00 -0500", "Mon Jan 5 13:00:00 2026 +0300", f"@{MOMENT}",
        f"{MOMENT}")),
    ("2026-01-05T10:00:00.250Z", MOMENT + 0.25),
    ("2026-01-05T11:00:00,500000000+01:00", MOMENT + 0.5),
    ("Mon Jan  5 10:00:00 PM UTC 2026", MOMENT + 12 * 3600),
    ("5 January 2026", MOMENT - 11 * 3600),
    ("2026-07-05 12:00", SUMMER),
    ("Sun Jul  5 12:00:00 CEST 2026", SUMMER),
])
def test_a_date_is_read_as_programs_print_it(offline, text, moment):
    assert since_sent(offline, text) == moment


@pytest.mark.parametrize("text", ["2d", "2 days ago", "-2d", "now-2days", "48:00:00 ago"])
def test_a_duration_counts_back_from_now(offline, text):
    before = time.time()
    assert before - 0.001 <= since_sent(offline, text) + 2 * 86400 <= time.time()


@pytest.mark.parametrize("text", ["01/05/2026", "05.01.2026", "01-05-26", "01/05/26", "2026-01",
                                  "01-05", "10:00:00", "2026-01-05 10:00 IST", "2026-01-05T10.5",
                                  "2026-02-30T10:00:00Z", f"{MOMENT}000"])
def test_what_could_mean_two_things_is_refused(offline, text):
    result = offline.cli("history", "--since", text, check=False, env=BERLIN)
    assert result.returncode == 2 and "2030-01-31" in result.stderr
