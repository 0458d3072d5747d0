"""capsched import-hadoop."""

import configparser

import pytest

XINCLUDE = 'xmlns:xi="http://www.w3.org/2001/XInclude"'
YARN = "yarn.scheduler.capacity."
MAPRED = "mapred.capacity-scheduler."


def properties(prefix, settings):
    return "".join(f"<property><name>{prefix}{name}</name><value>{value}</value></property>\n"
                   for name, value in settings.items())


def document(*parts):
    return f"<configuration {XINCLUDE}>\n{''.join(parts)}</configuration>\n"


def yarn(settings):
    return document(properties(YARN + "root.", settings))


def run(offline, *documents):
    names = [f"{number}.xml" for number in range(len(documents))]
    for name, text in zip(names, documents):
        (offline.work / name).write_text(text)
    return offline.cli("import-hadoop", *names, check=False)


def imported(offline, *documents):
    """The sections of a result that has passed check, and what was said about it."""
    result = run(offline, *documents)
    assert result.returncode == 0, result.stderr
    (offline.work / "out.conf").write_text(result.stdout)
    offline.cli("check", "out.conf")
    parser = configparser.RawConfigParser()
    parser.read_string(result.stdout)
    return {name: dict(parser[name]) for name in parser.sections()}, result.stderr


def test_the_old_form(offline):
    sections, notes = imported(offline, document(properties(MAPRED, {
        "queue.etl.guaranteed-capacity": "25.5", "queue.etl.reclaim-time-limit": 60,
        "queue.etl.supports-priority": "TRUE", "queue.etl.user-limit-factor": 2,
        "queue.default.maximum-capacity": -1, "default-minimum-user-limit-percent": 25,
        "task.limit.maxpmem": 1048576, "init-poll-interval": 5000})))
    assert sections == {
        "scheduler": {"max-task-memory": "1048576B"},
        "defaults": {"min-user-share": "25%"},
        "queue etl": {"capacity": "25.5%", "reclaim-within": "60s", "priorities": "yes",
                      "user-max": "51%"},
        "queue default": {}}
    assert f"0.xml:9: dropped {MAPRED}init-poll-interval" in notes
    assert f"0.xml:5: changed {MAPRED}queue.etl.user-limit-factor" in notes


def test_the_site_file_lists_the_old_forms_queues(offline):
    sections, notes = imported(
        offline, document(properties(MAPRED, {"queue.a.capacity": 70, "queue.gone.capacity": 90})),
        document(properties("mapred.queue.", {"names": "a, b", "b.acl-submit-job": "ann lab"})))
    assert sections["queue b"] == {"submit-acl": "ann, @lab"}
    assert "queue gone" not in sections and "queue.gone.capacity" in notes


def test_percentages_weights_and_amounts(offline):
    sections, _ = imported(offline, yarn({
        "queues": "w,n", "w.capacity": 80, "n.capacity": "20.0", "n.maximum-capacity": 50,
        "w.queues": "x,y", "w.x.capacity": "3w", "w.y.capacity": "1.0w",
        "w.y.user-limit-factor": 1.5, "w.y.user-settings.ann.b.weight": 2,
        "n.queues": "z", "n.z.capacity": "[memory=2048, vcores=2,yarn.io/gpu=1,yarn.io/fpga=1]",
        "n.z.maximum-capacity": "[memory=8Gi]", "n.z.state": "STOPPED"}))
    assert sections["queue w.y"] == {"weight": "1", "user-max": "30%"}
    assert sections["user ann.b in w.y"] == {"weight": "2"}
    assert sections["queue n.z"] == {
        "capacity.memory": "2048M", "capacity.cpus": "2", "capacity.gpu": "1",
        "capacity.fpga": "1", "max-capacity.memory": "8192M", "state": "stopped"}
    shares = {each["path"]: each["percent"] for each in offline.json("check", "out.conf")["queues"]}
    assert (shares["w.x"], shares["w.y"]) == (60, 20)


def test_a_total_within_yarns_tolerance_is_trimmed(offline):
    sections, notes = imported(
        offline, yarn({"queues": "a,b", "a.capacity": 33.34, "b.capacity": 66.67}))
    assert sections["queue b"]["capacity"] == "66.66%" and "lowered to 66.66%" in notes


def test_acls_below_a_closed_root(offline):
    sections, _ = imported(offline, yarn({
        "queues": "a,b,c", "acl_submit_applications": " ", "acl_administer_queue": " ops",
        "a.acl_submit_applications": "ann,bo lab,domain users", "a.acl_administer_queue": "ann",
        "c.acl_submit_applications": "*", "c.acl_administer_queue": "*"}))
    assert sections["queue a"] == {"submit-acl": 'ann, bo, @lab, @"domain users"',
                                   "admin-acl": "@ops, ann"}
    assert sections["queue b"] == {"submit-acl": "none", "admin-acl": "@ops"}
    assert sections["queue c"] == {"submit-acl": "everyone", "admin-acl": "@ops"}


def test_an_acl_below_an_open_root_still_admits_all(offline):
    sections, notes = imported(offline, yarn({"queues": "a", "a.acl_submit_applications": "ann"}))
    assert sections["queue a"]["submit-acl"] == "everyone, ann" and "restricted nobody" in notes


def test_names_cannot_write_settings(offline):
    sections, notes = imported(offline, yarn({
        "queues": "a]\n[node", "acl_submit_applications": "everyone,x\nstate=stopped,ann"}))
    assert sections["queue a___node"] == {"submit-acl": "ann"}
    assert "'everyone' is left out" in notes


def test_mappings(offline):
    sections, notes = imported(offline, document(properties(YARN, {
        "root.queues": "p,rest", "root.p.queues": "x",
        "queue-mappings": "u:ann:x,\n g:lab:root.p.x, u:ann:rest, u:%user:%user, u:%user:rest"})))
    assert sections["queue p.x"]["default-for"] == "ann, @lab"
    assert sections["queue rest"]["default-for"] == "everyone"
    assert "u:ann:rest is left out" in notes and "u:%user:%user is left out" in notes


def test_files_are_read_as_hadoop_reads_them(offline):
    (offline.work / "part.xml").write_text(document(properties("", {"share": "${ten}", "ten": 10})))
    fallback = f"<xi:fallback>{properties(YARN, {'root.c.capacity': 99})}</xi:fallback>"
    first = document(
        f"<property><name>\n {YARN}root.queues </name><value>a,b,c</value></property>",
        f'<property name="{YARN}root.a.capacity" value="${{share}}" final="true"/>',
        properties(YARN, {"root.b.capacity": 5}),
        f'<xi:include href="absent.xml">{fallback.replace("99", "30")}</xi:include>',
        f'<xi:include href="part.xml">{fallback}</xi:include>')
    sections, notes = imported(
        offline, first, yarn({"a.capacity": 50, "b.capacity": 20, "c.capacity": ""}))
    assert [sections[f"queue {name}"]["capacity"] for name in "abc"] == ["10%", "20%", "30%"]
    assert "made it final" in notes and "sets it again" in notes


def test_an_external_entity_is_not_loaded(offline):
    (offline.work / "secret").write_text("hidden")
    doctype = f'<!DOCTYPE configuration [<!ENTITY e SYSTEM "file://{offline.work}/secret">]>'
    result = run(offline, doctype + yarn({"queues": "&e;"}))
    assert result.returncode == 1 and "external entities are not loaded" in result.stderr
    assert "hidden" not in result.stdout + result.stderr


@pytest.mark.parametrize("text, cause", [
    ("<configuration>\n<property>\n</configuration>", "0.xml:3: this is not well-formed"),
    ("<allocations/>", "not a Hadoop <configuration>"),
    (document(), "Name the capacity-scheduler.xml"),
    (document('<xi:include href="0.xml"/>'), "includes itself"),
    (document('<xi:include href="absent.xml"/>'), "cannot include absent.xml"),
    (document('<xi:include href="http://127.0.0.1:1/a.xml"/>'), "only local files"),
    (yarn({"queues": "a", "a.capacity": "lots"}), f"0.xml:3: {YARN}root.a.capacity = 'lots'"),
    (yarn({"queues": "a", "a.capacity": "${nowhere}"}), "${nowhere} is not set"),
    (yarn({"queues": f"${{{YARN}root.queues}}"}), "refers to itself"),
    (yarn({"queues": "a,b", "a.capacity": 60, "b.capacity": 60}), "totals 120%"),
    (yarn({"queues": "a", "a.capacity": 60, "a.maximum-capacity": 50}), "below its guarantee"),
], ids=lambda value: value[-24:])
def test_bad_input_gives_no_configuration(offline, text, cause):
    result = run(offline, text)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.parametrize("key, reason", [
    ("oracle.acl_submit_jobs", "YARN does not read it either"),
    ("acl_administer_queues", "YARN does not read it either"),
    ("oracle.acl_submit_reservations", "capsched has no such setting\n"),
    ("oracle.priority", "capsched has no such setting\n"),
    ("high-priority.capacity", "capsched has no such setting, or its queue is not listed"),
])
def test_a_dropped_setting_has_its_true_reason(offline, key, reason):
    _, notes = imported(offline, yarn({"queues": "oracle", "oracle.capacity": 100, key: 1}))
    assert f"dropped {YARN}root.{key}: {reason}" in notes


@pytest.mark.parametrize("enable, observe, is_taken_back", [
    ("true", "false", True), ("true", "true", False), ("false", "true", False)])
def test_capacity_is_said_to_be_taken_back_only_if_it_is(offline, enable, observe, is_taken_back):
    sections, notes = imported(
        offline, yarn({"queues": "a", "a.capacity": 100}),
        document(properties("yarn.resourcemanager.", {
            "scheduler.monitor.enable": enable,
            "monitor.capacity.preemption.observe_only": observe})))
    assert (sections["scheduler"]["observe-only"] == "no") == is_taken_back
    assert ("taken back" in notes) == is_taken_back
    assert "dropped" not in notes


def test_other_verbs_do_not_load_expat(offline):
    (offline.work / "a.xml").write_text(yarn({"queues": "a"}))
    assert "libexpat" in offline.cli("import-hadoop", "a.xml", env={"LD_DEBUG": "files"}).stderr
    assert "libexpat" not in offline.cli("submit", "--help", env={"LD_DEBUG": "files"}).stderr
