"""The agent's etcd client, against a real etcd."""

import contextlib
import dataclasses
import itertools
import os
import re
import shutil
import signal
import socket
import threading
from pathlib import Path

import pytest

from harness import scaled, wait_until
from harness.certificates import Authority

MIB = 1024 * 1024


@pytest.fixture
def etcd(start_etcd):
    return start_etcd()


@pytest.fixture
def client(etcd, connect):
    return connect(etcd.endpoints)


class Three:
    """Three members, and a client on a fourth host that is using a follower, or the leader."""

    def __init__(self, start_network, start_etcd, connect, on_leader=False):
        self.network = start_network()
        self.etcd = start_etcd(3, self.network)
        leader = self.etcd.leader()
        self.used, *self.others = sorted(self.etcd.members,
                                         key=lambda member: (member is leader) != on_leader)
        self.host = self.network.add_host()
        self.client = connect([m.url for m in (self.used, *self.others)], host=self.host)


@pytest.fixture
def start_three(start_network, start_etcd, connect):
    return lambda **options: Three(start_network, start_etcd, connect, **options)


def values(pairs):
    return [(pair["key"], pair["value"]) for pair in pairs]


def ok(reply):
    assert reply["failure"] is None
    return reply


def watch(client, prefix="w/", **options):
    """Returns the watch, and what it first found."""
    id = client.begin("watch", prefix=prefix, **options)
    return id, values(client.next(id)["snapshot"])


def changes(client, id, count):
    found = []
    while len(found) < count:
        found += values(client.next(id)["changed"])
    return found


def follow(client, id, etcd, state):
    """Applies what the watch says until that is what etcd has."""
    expected = etcd.keys("w/")
    while state != expected:
        news = client.next(id)
        if "snapshot" in news:
            state.clear()
        state.update(values(news.get("snapshot", []) + news.get("changed", [])))
        for key in [key for key, value in state.items() if value is None]:
            del state[key]


@contextlib.contextmanager
def stopped(client):
    os.kill(client.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(client.process.pid, signal.SIGCONT)


@pytest.fixture
def impostor(afterwards):
    """Starts a server that gives these replies in turn, and at None hangs up. Returns its URL and
    the list of the requests that it gets."""
    def start(*replies):
        listener = socket.create_server(("127.0.0.1", 0))
        requests = []

        def answer(stream):
            while head := b"".join(iter(lambda: stream.readline().rstrip().lower(), b"")):
                requests.append(stream.read(int(re.search(rb"content-length: (\d+)", head)[1])))
                reply = replies[min(len(requests), len(replies)) - 1]
                if reply is None:
                    return
                stream.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s"
                             % (reply[0], len(reply[1]), reply[1]))
                stream.flush()

        def serve():
            with contextlib.suppress(OSError), listener:
                while True:
                    with listener.accept()[0] as connection, connection.makefile("rwb") as stream:
                        answer(stream)

        threading.Thread(target=serve, daemon=True).start()
        afterwards.callback(listener.shutdown, socket.SHUT_RDWR)
        return f"http://127.0.0.1:{listener.getsockname()[1]}", requests

    return start


@pytest.fixture
def refusing_url(afterwards):
    reserved = afterwards.enter_context(socket.socket())
    reserved.bind(("127.0.0.1", 0))
    return f"http://127.0.0.1:{reserved.getsockname()[1]}"


# ---- Transactions and leases ----


def test_a_transaction_takes_the_branch_that_its_conditions_choose(etcd, client):
    def claim(value):
        return ok(client.commit(("if_created", "k", 0), ("put", "k", value), ("else_get", "k")))

    first, second = claim("mine"), claim("yours")
    revision = first["revision"]
    assert (first["succeeded"], first["pairs"], second["succeeded"]) == (True, [], False)
    assert second["pairs"] == [
        {"key": "k", "value": "mine", "created": revision, "modified": revision, "lease": 0}]

    assert client.commit(("if_modified", "k", revision), ("put", "k", "2"))["succeeded"]
    assert not client.commit(("if_modified", "k", revision), ("put", "k", "3"))["succeeded"]
    assert client.commit(("if_created", "k", revision), ("put", "other", ""))["succeeded"]
    assert etcd.keys() == {"k": "2", "other": ""}


def test_gets_come_in_order_and_deletes_spare_the_end(etcd, client):
    ok(client.commit(*(("put", key, key.upper()) for key in "abcde")))
    reply = client.commit(("delete", "a"), ("delete_range", "b", "d"), *(("get", k) for k in "ebd"))
    assert values(reply["pairs"]) == [("e", "E"), ("d", "D")]
    assert etcd.keys() == {"d": "D", "e": "E"}


def test_any_bytes_but_nul_survive(etcd, client):
    # The driver writes a stray byte B as U+EF00 + B.
    every_byte = "".join(chr(b if b < 128 else 0xEF00 + b) for b in range(255, 0, -1))
    texts = ["", "a", "ab", "abc", '"\\\n', "né 🙂", every_byte]
    ok(client.commit(*(("put", f"k{text}", text) for text in texts)))
    found = client.commit(*(("get", f"k{text}") for text in texts))["pairs"]
    assert values(found) == [(f"k{text}", text) for text in texts]
    assert etcd.keys()["kné 🙂"] == "né 🙂"


def test_the_fullest_transaction_is_accepted_and_more_is_refused_with_the_cause(etcd, client):
    keys = [f"{i:08}" for i in range(128)]
    ok(client.commit(*(("if_created", key, 0) for key in keys),
                     *(("put", key, "x" * (MIB // 128 - 16)) for key in keys)))
    assert len(etcd.keys()) == 128
    for steps, cause in [([("put", f"{i}", "") for i in range(129)], "too many operations"),
                         ([("put", "big", "x" * (7 * MIB // 4))], "too large"),
                         ([("put", "k", "1"), ("put", "k", "2")], "duplicate key"),
                         ([("put", "k", "1", 12345)], "lease not found")]:
        failure = client.commit(*steps)["failure"]
        assert failure.startswith(etcd.endpoints[0]) and cause in failure
    assert "Cannot use etcd" not in client.log()


def test_a_burst_is_all_answered_on_a_few_kept_connections(etcd, client):
    ids = client.send(*(client.command("commit", 30, steps=[("put", f"k{i}", "v")])
                        for i in range(300)))
    assert len({ok(client.next(id))["revision"] for id in ids}) == 300
    table = Path(f"/proc/{client.process.pid}/net/tcp").read_text().splitlines()
    member = etcd.members[0]
    remote = f"{socket.inet_aton(member.address)[::-1].hex()}:{member.port:04x}".upper()
    # Closed ones linger in the table. The harness and etcd's own gateway made some.
    assert len([row for row in table if row.split()[2] == remote]) < 100


def test_a_lease_holds_its_keys_until_it_is_revoked(etcd, client):
    granted = ok(client.call("grant", 60))
    lease = granted["lease"]
    ok(client.commit(("put", "k", "v", lease)))
    assert (granted["ttl"], ok(client.call("renew", lease))["ttl"]) == (60, 60)
    assert client.commit(("get", "k"))["pairs"][0]["lease"] == lease
    ok(client.call("revoke", lease))
    assert etcd.keys() == {}
    assert ok(client.call("renew", lease))["ttl"] == 0
    ok(client.call("revoke", lease))


def test_a_lease_that_expires_shows_as_a_deletion(client):
    id, _ = watch(client)
    lease = ok(client.call("grant", round(scaled(2))))["lease"]
    ok(client.commit(("put", "w/k", "v", lease)))
    assert changes(client, id, 2) == [("w/k", "v"), ("w/k", None)]
    assert ok(client.call("renew", lease))["ttl"] == 0


def test_compacting_twice_is_no_failure_but_compacting_the_future_is(etcd, client):
    revision = etcd.put("k", "v")
    ok(client.call("compact", revision))
    ok(client.call("compact", revision))
    assert "future revision" in client.call("compact", revision + 100)["failure"]


def test_what_is_abandoned_or_drained_takes_effect_and_does_not_call_back(etcd, client):
    abandoned = client.command("commit", steps=[("put", "a", "")])
    client.send(abandoned, client.command("abandon", number=abandoned["id"]))
    wait_until(lambda: "a" in etcd.keys())
    drained = client.command("commit", steps=[("put", "b", "")])
    client.send(drained, client.command("drain"))
    assert "b" in etcd.keys()
    ok(client.commit(("get", "a")))
    assert not client.has_said(abandoned["id"]) and not client.has_said(drained["id"])


def test_draining_and_freeing_do_not_wait_for_a_silent_etcd(etcd, client):
    watch(client)
    etcd.members[0].pause()
    client.begin("commit", steps=[("put", "k", "")], timeout=3600)
    client.begin("watch", prefix="other/")
    assert client.call("drain", timeout=0.1) == {}


# ---- Failures ----


def test_a_proxy_in_the_environment_is_not_used(etcd, connect, impostor):
    proxy, requests = impostor((502, b""))
    env = {"http_proxy": proxy, "ALL_PROXY": proxy, "no_proxy": "", "NO_PROXY": ""}
    ok(connect(etcd.endpoints, env=env).commit(("put", "k", "v")))
    assert requests == []


def test_what_did_not_reach_etcd_moves_on(etcd, connect, impostor, refusing_url):
    web_server, requests = impostor((404, b"Not Found\n"))
    client = connect([refusing_url, web_server, etcd.endpoints[0] + "/"])
    for value in "12":
        ok(client.commit(("put", "k", value)))
    assert len(requests) == 1
    assert f"{refusing_url}: Connection refused" in client.log()
    assert f"{web_server}: it has no JSON gateway" in client.log()


def test_a_request_outlasts_a_restart_of_etcd_or_fails_with_the_cause(etcd, client):
    ok(client.commit(("put", "k", "1")))
    etcd.kill()
    reply = client.commit(("put", "k", "2"), timeout=0.5)
    assert reply["failure"] == f"{etcd.endpoints[0]}: Connection refused"
    id = client.begin("commit", steps=[("put", "k", "3")], timeout=30)
    etcd.start()
    ok(client.next(id))
    assert client.log().count("Cannot use etcd") == client.log().count("answers again") == 1


@pytest.mark.parametrize("reply, cause", [
    (None, "the connection was closed"),
    ((200, b"<html>"), "the reply is not etcd's (HTTP 200): <html>"),
    ((503, b'{"code":14,"message":"etcdserver: request timed out"}'), "request timed out"),
])
def test_a_write_that_may_have_arrived_is_never_sent_again(etcd, connect, impostor, reply, cause):
    # The first reply leaves a kept connection, on which libcurl would try again by itself.
    url, requests = impostor((200, b'{"header":{"revision":"1"}}'), reply)
    client = connect([url, *etcd.endpoints])
    ok(client.commit(("put", "first", "")))
    assert cause in client.commit(("put", "second", ""))["failure"]
    ok(client.commit(("put", "third", "")))
    assert (len(requests), list(etcd.keys())) == (2, ["third"])


def test_a_read_or_a_lease_request_moves_on_after_any_failure(etcd, connect, impostor):
    url, requests = impostor(None)
    ok(connect([url, *etcd.endpoints]).commit(("get", "k")))
    assert ok(connect([url, *etcd.endpoints]).call("grant", 60))["ttl"] == 60
    assert len(requests) == 2


@pytest.mark.parametrize("fault", ["killed", "stopped", "unreachable"])
def test_one_failure_takes_requests_and_watches_off_a_member(start_three, fault):
    three = start_three()
    client = three.client
    watches = [watch(client)[0] for _ in range(2)]
    lease = ok(client.call("grant", 60))["lease"]
    ok(client.commit(("put", "w/1", "")))
    {"killed": three.used.kill, "stopped": three.used.pause,
     "unreachable": lambda: three.network.cut([three.host], [three.used.host])}[fault]()
    three.etcd.put("w/2", "")

    first = client.call("renew", lease, timeout=1.5)["failure"]
    assert first == (None if fault == "killed" else f"{three.used.url}: no answer in time")
    assert ok(client.call("renew", lease))["ttl"] == 60
    ok(client.commit(("put", "w/3", "")))
    for id in watches:
        assert changes(client, id, 3) == [("w/1", ""), ("w/2", ""), ("w/3", "")]


def test_a_member_that_never_accepts_the_connection_costs_no_failure(start_three):
    three = start_three()
    three.network.cut([three.host], [three.used.host])
    ok(three.client.commit(("put", "k", "")))
    assert f"{three.used.url}: " in three.client.log()


def test_a_lease_outlives_the_leader_of_etcd(start_three):
    three = start_three(on_leader=True)
    id, _ = watch(three.client)
    lease = ok(three.client.call("grant", 60))["lease"]
    three.used.pause()
    wait_until(lambda: three.client.call("renew", lease, timeout=1.5)["ttl"] == 60)
    three.etcd.put("w/k", "v")
    assert changes(three.client, id, 1) == [("w/k", "v")]


def test_a_watch_by_itself_leaves_a_member_that_has_lost_its_quorum(start_three, connect):
    three = start_three()
    id, _ = watch(three.client)
    ok(three.client.commit(("put", "w/1", "")))
    three.network.cut([three.used.host], [member.host for member in three.others])
    three.etcd.put("w/2", "")
    assert changes(three.client, id, 2) == [("w/1", ""), ("w/2", "")]
    assert f"{three.used.url}: etcdserver: no leader" in three.client.log()

    # It declines a write before looking at it, so that can go elsewhere.
    ok(connect([three.used.url, three.others[0].url], host=three.host).commit(("put", "k", "")))
    alone = connect([three.used.url], host=three.host)
    assert "no leader" in alone.commit(("put", "k", ""), timeout=1)["failure"]
    assert "no leader" in alone.call("renew", 1, timeout=1)["failure"]


# ---- Watches ----


def test_a_watch_has_its_prefix_from_its_first_key(etcd, client):
    for key in ["v", "w", "w/", "w/a", "w/b", "w0"]:
        etcd.put(key, "")
    assert [key for key, _ in watch(client)[1]] == ["w/", "w/a", "w/b"]
    assert len(watch(client, first_key="a")[1]) == 3
    assert len(watch(client, "")[1]) == 6
    assert watch(client, "none/")[1] == []

    id, found = watch(client, first_key="w/b")
    for key in ["w/a", "w0", "w/c"]:
        etcd.put(key, "new")
    etcd.delete("w/b")
    assert found + changes(client, id, 2) == [("w/b", ""), ("w/c", "new"), ("w/b", None)]


def test_a_freed_watch_says_no_more(etcd, client):
    freed, freed_by_handler, kept = (watch(client, once=once)[0] for once in (False, True, False))
    client.call("unwatch", freed)
    etcd.put("w/k", "v")
    assert changes(client, kept, 1) == [("w/k", "v")]
    ok(client.commit(("get", "k")))
    assert not client.has_said(freed) and not client.has_said(freed_by_handler)


def test_a_revision_is_never_split(client):
    id, _ = watch(client)
    for batch in range(8):
        client.begin("commit", steps=[("put", f"w/{batch}/{i}", "x" * 8000) for i in range(128)])
    revisions = []
    while len(revisions) < 8:
        news = [pair["modified"] for pair in client.next(id)["changed"]]
        assert len(news) == 128 * len(set(news))
        revisions += sorted(set(news))
    assert revisions == sorted(set(revisions))


def test_pages_make_one_snapshot_while_the_keys_change(etcd, client):
    keys = [f"w/{i:04}" for i in range(2500)]
    for first in range(0, len(keys), 125):
        ok(client.commit(*(("put", key, "0") for key in keys[first:first + 125])))
    writes = [client.command("commit", steps=[("put", key, f"{i}") for key in (keys[0], keys[-1])])
              for i in range(200)]
    id, *written = client.send(client.command("watch", prefix="w/"), *writes)
    news = client.next(id)
    state = dict(values(news["snapshot"]))
    assert [pair["key"] for pair in news["snapshot"]] == keys
    assert state[keys[0]] == state[keys[-1]]
    assert max(pair["modified"] for pair in news["snapshot"]) == news["revision"]
    for write in written:
        ok(client.next(write))
    follow(client, id, etcd, state)


def test_large_values_are_read_in_smaller_pages_and_replace_a_large_backlog(etcd, client, connect):
    id, _ = watch(client)
    writer = connect(etcd.endpoints)
    with stopped(client):
        etcd.kill()
        etcd.start()
        for i in range(14):
            ok(writer.commit(("put", f"w/{i:02}", "x" * (MIB - 4))))
    follow(client, id, etcd, {})
    assert [len(value) for _, value in watch(client)[1]] == [MIB - 4] * 14


def test_a_watch_resumes_with_nothing_lost_or_repeated(etcd, client):
    id, _ = watch(client)
    etcd.put("w/1", "")
    assert changes(client, id, 1) == [("w/1", "")]
    with stopped(client):
        etcd.kill()
        etcd.start()
        etcd.put("w/2", "")
        etcd.delete("w/1")
    assert changes(client, id, 2) == [("w/2", ""), ("w/1", None)]


@pytest.mark.parametrize("later_changes", [0, 3])
def test_a_compaction_gives_a_new_snapshot(etcd, client, later_changes):
    etcd.put("w/gone", "")
    id, _ = watch(client)
    with stopped(client):
        etcd.kill()
        etcd.start()
        etcd.delete("w/gone")
        for i in range(later_changes):
            etcd.put(f"w/{i}", "")
        etcd.compact()
    assert len(client.next(id)["snapshot"]) == later_changes
    etcd.put("w/next", "")
    assert changes(client, id, 1) == [("w/next", "")]


def test_an_etcd_that_went_back_in_time_gives_a_new_snapshot(etcd, client):
    for i in range(5):
        etcd.put(f"w/{i}", "")
    id, _ = watch(client)
    etcd.kill()
    shutil.rmtree(etcd.members[0].data)
    etcd.start()
    assert client.next(id) == {"snapshot": [], "revision": 1}


def test_a_lack_of_memory_loses_no_change(etcd, client):
    etcd.put("w/old", "")
    for nth in itertools.count():
        client.call("fail_allocation", nth)
        id, found = watch(client)
        assert dict(found) == etcd.keys()
        failure = client.commit(("put", "w/new", str(nth)), ("get", "w/old"))["failure"]
        assert failure is None or "no memory" in failure
        follow(client, id, etcd, dict(found))
        client.call("unwatch", id)
        if not client.call("fail_allocation", -1):
            break
    assert nth > 10


# ---- TLS ----


def wait_failure(client, cause):
    """On a busy machine, a request's time may be up before the cause shows."""
    for timeout in (0.3, 1, 3, 10):
        failure = client.commit(("put", "k", ""), timeout=timeout)["failure"]
        if cause.lower() in failure.lower():
            return
    pytest.fail(f"'{failure}' lacks '{cause}'")


def test_mutual_tls_carries_requests_and_watches(start_etcd, connect):
    etcd = start_etcd(tls=True)
    client = connect(etcd.endpoints, etcd.identity("node"))
    id, _ = watch(client)
    lease = ok(client.call("grant", 60))["lease"]
    ok(client.commit(("put", "w/k", "x" * (MIB - 3), lease)))
    assert ok(client.call("renew", lease))["ttl"] == 60
    assert changes(client, id, 1) == [("w/k", "x" * (MIB - 3))]


def test_each_fault_of_tls_is_named(start_etcd, connect, tmp_path):
    etcd = start_etcd(tls=True)
    url = etcd.endpoints[0]
    good = etcd.identity("node")
    stranger = Authority(tmp_path / "strangers").issue("node")
    missing = "/nonexistent/file"
    cases = [
        (url, {"ca_file": stranger.ca_file}, "certificate problem"),
        (url, {"ca_file": ""}, "certificate problem"),
        (url, {"ca_file": missing}, missing),
        (url, {"cert_file": missing}, missing),
        (url, {"key_file": missing}, missing),
        (url, {"key_file": stranger.key_file}, "private key"),
        (url, {"cert_file": "", "key_file": ""}, "accept cert-file"),
        (url, {"cert_file": stranger.cert_file, "key_file": stranger.key_file}, "accept cert-file"),
        (url.replace("https", "http"), {}, "HTTPS"),
        (start_etcd().endpoints[0].replace("http", "https"), {}, "speak https"),
    ]
    for url, files, cause in cases:
        wait_failure(connect([url], dataclasses.replace(good, **files)), cause)
    assert etcd.keys() == {}


def test_a_certificate_for_another_address_is_refused(start_etcd, connect):
    etcd = start_etcd(tls=True)
    member = etcd.members[0]
    member.kill()
    member.identity = etcd.authority.issue("elsewhere", "127.0.0.1")
    member.start()
    client = connect(etcd.endpoints, etcd.identity("node"))
    wait_failure(client, "subject name")
