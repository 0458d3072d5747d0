"""capsched check."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NODE = "[node]\ncpus = 10\nmemory = 10G\n"


def write(offline, name, text):
    path = offline.work / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def shares(offline, name):
    queues = offline.json("check", name)["queues"]
    return {queue["path"]: (queue["percent"], queue["max_percent"]) for queue in queues}


def test_the_manuals_example_gives_shares_of_the_whole(offline):
    manual = (ROOT / "docs/configuration.md").read_text()
    write(offline, "a.conf", re.search(r"```ini\n(.*?)```", manual, re.S)[1] + NODE)
    assert shares(offline, "a.conf") == {"research": (60, 100), "research.vision": (30, 100),
                                         "research.speech": (30, 100), "default": (40, 80)}
    result = offline.cli("check", "a.conf")
    assert re.search(r"research\.vision +30% +100% +30s +3 CPUs, 3G memory", result.stdout)
    assert all("this machine knows no" in line for line in result.stderr.splitlines())


def test_drop_ins_override_in_name_order(offline):
    write(offline, "a.conf", NODE + "[queue a]\nmax-capacity = 20\n[queue b]\ncapacity = 5\n")
    write(offline, "a.conf.d/20-late.conf", "[queue a]\ncapacity = 30\nmax-capacity = unlimited\n")
    write(offline, "a.conf.d/10-early.conf", "[queue a]\ncapacity = 20\n")
    write(offline, "a.conf.d/10-reset.conf", "[queue b]\ncapacity = auto\n")
    write(offline, "a.conf.d/30-old.conf.bak", "not read")
    write(offline, "a.conf.d/.hidden.conf", "not read")
    assert shares(offline, "a.conf") == {"a": (30, 100), "b": (70, 100)}


def test_every_error_of_every_file_is_listed(offline):
    write(offline, "a.conf", "[queue a]\ncapcity = 10\ngrace = soon\n")
    write(offline, "a.conf.d/x.conf", "\n[node]\nmemory = 4\n")
    result = offline.cli("check", "--json", "a.conf", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.findall(r"(\S+:\d+):", result.stderr) == ["a.conf:2", "a.conf:3", "a.conf.d/x.conf:3"]


def test_a_warning_leaves_the_file_valid(offline):
    write(offline, "a.conf", NODE + "[queue small]\ncapacity = 5\n[queue none]\ncapacity = 0\n")
    warnings = " ".join(offline.cli("check", "a.conf").stderr.split())
    assert re.search("warning: a.conf:4: the guarantee of small .* wait for its queue's turn .*"
                     "warning: a.conf:6: the guarantee of none .* can never reclaim", warnings)


def test_files_that_cannot_be_read_say_why(offline):
    (offline.work / "wide.conf").write_text("[queue a]\n", encoding="utf-16")
    for name, cause in [("missing.conf", "No such file"), (".", "Is a directory"),
                        ("wide.conf", "save it as UTF-8"), ("/dev/zero", "larger than 16M")]:
        result = offline.cli("check", name, check=False)
        assert result.returncode == 1 and cause in result.stderr


def test_a_clusters_queues_are_not_sized_by_this_node(offline):
    write(offline, "a.conf", NODE + "[queue a]\ncapacity = 1\ncapacity.gpu = 8\n"
                                    "capacity.licence = 25%\n[queue b]\n")
    write(offline, "a.conf.d/cluster.conf", "[cluster]\netcd = one, two\nallow-plain-http = yes\n")
    result = offline.cli("check", "a.conf")
    assert re.search(r"a +1% +100% +5min +its share, but 8 gpu, 25% of the licence", result.stdout)
    assert result.stderr == ""
    report = offline.json("check", "a.conf")
    assert [(queue["percent"], queue["guaranteed"]) for queue in report["queues"]] == \
        [(1, None), (99, None)]
    assert report["cluster"]["etcd"] == ["http://one:2379", "http://two:2379"]
    assert report["cluster"]["policy_digest"] in result.stdout


def test_a_drop_in_takes_a_node_out_of_its_cluster(offline):
    write(offline, "a.conf", NODE + "[cluster]\netcd = one\nca-file = /nonexistent\n")
    assert "ca-file: /nonexistent does not exist" in offline.cli("check", "a.conf").stderr
    write(offline, "a.conf.d/alone.conf", "[cluster]\netcd = none\n")
    assert offline.json("check", "a.conf")["cluster"] is None


def test_a_fraction_of_a_gpu_is_explained(offline):
    write(offline, "a.conf", NODE + "resource.gpu = 3\nresource.licence = 100\n"
          "[queue a]\ncapacity = 50\n[queue b]\ncapacity = 20\n"
          "[queue c]\ncapacity = 15\npreemptible = no\n"
          "[queue d]\ncapacity = 15\nmax-capacity = 20\n")
    notes = offline.json("check", "a.conf")["notes"]
    assert notes == [
        "a is guaranteed 1.5 of 3 gpu: it can always have 1, and takes turns at one more, which it "
        "has about 50% of the time while others want it too.",
        "b is guaranteed 0.6 of 3 gpu: it takes turns, and has a whole one about 60% of the time "
        "while others want it too.",
        "c is guaranteed 0.45 of 3 gpu: it may not borrow, so tasks that need whole ones get none.",
        "d is guaranteed 0.45 of 3 gpu: under its max-capacity, tasks that need whole ones get "
        "none."]
    assert " ".join(notes) in " ".join(offline.cli("check", "a.conf").stdout.split())
    write(offline, "b.conf", NODE + "resource.gpu = 2\n[queue a]\n[queue b]\n")
    assert offline.json("check", "b.conf")["notes"] == []
