"""Each view of the page, and both reports, in Chromium."""

import datetime
import json
import re
import zoneinfo

import pytest
from selenium.webdriver.common.keys import Keys

from browser import TIME_ZONE, browser, chromium  # noqa: F401
from harness import wait_until
from pages import Web

FOREVER = ("sleep", "1000")
MARKUP = "</script><img src=x onerror=alert(1)>"
NODE = "[node]\nname = atlas\ncpus = 4\nmemory = 4G\n"
ROWS = "tbody th"


def teams(reclaim_within, research=75):
    return (f"{NODE}[queue research]\ncapacity = {research}%\nreclaim-within = {reclaim_within}\n"
            f"[queue builds]\ncapacity = {100 - research}%\ngrace = 0s\n")


def borrow_and_claim(agent):
    borrower = agent.submit("-q", "builds", "-c", 4, "--mem", "1G", "--name", "borrower", *FOREVER)
    agent.wait_running(borrower)
    return borrower, agent.submit("-q", "research", "-c", 3, "--mem", "1G", *FOREVER)


def test_now_has_the_shares_and_counts_a_claim_down(browser, start_agent):
    agent = start_agent(teams("50s"))
    browser.open(Web(agent).url)
    browser.wait_text("no task is waiting for room")
    browser.wait_text("Healthy", "#health")
    _, owner = borrow_and_claim(agent)
    browser.wait_text("4 booked · 1 guaranteed 4 borrowed", "tr[data-key=builds] td")
    browser.wait_text("0 booked · 3 guaranteed 3 waiting", "tr[data-key=research] td")
    browser.wait_text("atlas ✓ active CPUs 4 of 4 Memory 1G of 4G", ".node")

    def seconds_left():
        return int(re.search(r"in (\d+)s", browser.texts("[data-key='Open claims'] .badge")[0])[1])

    first = seconds_left()
    assert 0 < first <= 50
    wait_until(lambda: seconds_left() < first, "the claim to count down")
    browser.click(f"Job {owner}")
    browser.wait_text("It fits its queue's guarantee and has claimed the room")


def test_now_says_who_holds_a_gpu_until_when_in_the_viewers_zone(browser, start_agent):
    agent = start_agent(f"{NODE}resource.gpu = 1\n")
    started = agent.wait_running(
        agent.submit("--gpus", 1, "--time", "2h", "--name", "train", *FOREVER))["started"]
    agent.cli("drain", "--at", "+5h", "--reason", "new fans")
    browser.open(Web(agent).url)
    end = datetime.datetime.fromtimestamp(started + 7200, zoneinfo.ZoneInfo(TIME_ZONE))
    browser.wait_text("1 GPU · train", ".holders li")
    browser.wait_text(f"{end.hour}:{end.minute:02}", ".holders li")
    browser.wait_text("new fans", ".node")


def test_a_draining_node_counts_while_it_has_tasks(browser, start_agent):
    agent = start_agent(teams("50s"))
    agent.wait_running(agent.submit("-q", "research", "--mem", "1G", *FOREVER))
    agent.cli("drain")
    browser.open(Web(agent).url)
    browser.wait_text("1 of 4 No node is active", ".tile[data-key=CPUs]")
    bar = browser.find("tr[data-key=research] .meter")
    assert browser.evaluate("arguments[0].querySelector('.own').style.width", bar) == "25%"
    assert browser.evaluate("arguments[0].querySelector('.mark').style.left", bar) == "75%"


def test_what_a_name_cannot_show_is_spelled_out_as_in_a_terminal(browser, agent):
    agent.submit("--hold", "--name", "\u2069\u202ea\udcff שלום", "true")
    shown = r"\xe2\x81\xa9\xe2\x80\xaea\xff שלום"
    assert shown in agent.cli("jobs").stdout
    browser.open(f"{Web(agent).url}#/jobs")
    browser.wait_texts("td.name", [shown])


def test_jobs_are_searched_sorted_and_paged_by_the_address(browser, agent):
    web = Web(agent)
    browser.open(f"{web.url}#/jobs")
    browser.wait_text("There are no jobs yet")
    for i in range(1, 53):
        agent.submit_raw("true", name=f"sweep-{100 - i}", hold=True)
    agent.wait_ended(agent.submit("--name", MARKUP, "false"))
    browser.wait_text("1 to 50 of 53")
    browser.wait_text(MARKUP, "td.name")
    assert browser.texts("main img") == []
    browser.click("Next")
    browser.wait_texts(ROWS, ["3", "2", "1"])
    browser.find("[name=search]").send_keys("sweep-4")
    browser.wait_texts(ROWS, ["52", "51"])
    browser.click("Name")
    browser.wait_text("Name", "[aria-sort=ascending]")
    browser.click("Name")
    browser.wait_texts(ROWS, ["51", "52"])

    browser.driver.refresh()
    browser.wait_texts(ROWS, ["51", "52"])
    assert browser.find("[name=search]").get_property("value") == "sweep-4"
    browser.find("[name=state]").send_keys("failed")
    browser.click("Clear the filters")
    browser.wait_text("1 to 50 of 53")
    assert browser.find("[name=state]").get_property("value") == ""
    browser.driver.back()
    browser.wait_text("No job matches")


def test_an_update_leaves_the_focus_and_the_scroll_alone(browser, agent):
    for _ in range(40):
        agent.submit_raw("true", hold=True)
    browser.open(f"{Web(agent).url}#/jobs")
    link = browser.find("tr[data-key='5'] th a")
    browser.evaluate("arguments[0].focus()", link)
    top = browser.evaluate("arguments[0].getBoundingClientRect().top", link)
    assert browser.evaluate("scrollY") > 0
    agent.submit_raw("true", hold=True)
    browser.wait_text("1 to 41 of 41")
    assert browser.evaluate("arguments[0].getBoundingClientRect().top", link) == \
        pytest.approx(top, abs=2)
    browser.press(Keys.ENTER)
    browser.wait_text("Job 5 true", "h1")
    browser.wait_text("It is held by", ".why")


def test_a_reclaim_is_in_the_timeline_and_the_history(browser, start_agent):
    agent = start_agent(teams("1s"))
    borrower, owner = borrow_and_claim(agent)
    agent.wait_running(owner)
    web = Web(agent)
    browser.open(f"{web.url}#/jobs/{borrower}")
    browser.wait_text("It started on atlas, with borrowed room.", ".events")
    browser.wait_text(f"to make room for job {owner} of queue research.", ".events")
    browser.wait_text("It needs 4 CPUs", ".why")
    browser.wait_text("was reclaimed", "[data-key='Use against the request'] th")
    browser.wait_text("of 1G", "[data-title='Peak memory']")
    assert len(browser.texts(".lane .borrowed")) == len(browser.texts(".lane .reclaim")) == 1

    browser.click("History")
    browser.click("Hour")
    browser.wait_text("1 reclaim", "[data-key=builds] header")
    browser.wait_text("was guaranteed 75%", ".card[data-key=research]")
    browser.wait_texts("[data-key=Waits] tr[data-key=research] [data-title='Deadlines met']", ["1"])
    browser.wait_text("builds", "[data-key='Use by queue and user']")
    browser.evaluate("arguments[0].focus()", browser.find("[data-key=research] use-chart"))
    browser.press(Keys.END)
    browser.wait_text("3 guaranteed", "[data-key=research] .readout")
    browser.click("Memory")
    browser.wait_text("Booked GiB h")
    link = browser.find("a[download]").get_property("href")
    assert "\nbuilds," in web.request(link.removeprefix(web.url)).text
    browser.click("Earlier")
    browser.wait_text("Nothing is on record for this time")


def test_a_frozen_spell_is_drawn_and_an_array_is_paged(browser, start_agent):
    agent = start_agent(teams("1s"))
    array = agent.submit("-q", "builds", "-c", 4, "--mem", "1G", "--array", "1-60",
                         "--on-reclaim", "suspend", *FOREVER)
    agent.wait_running(array)
    owner = agent.submit("-q", "research", "-c", 3, "--mem", "1G", "sh", "-c", "exit 3")
    agent.wait_ended(owner)
    browser.open(f"{Web(agent).url}#/jobs/{array}")
    browser.wait_text(f"Task 1 was frozen to make room for job {owner} of queue research. ",
                      ".events")
    browser.wait_text("Task 1 went on.", ".events")
    frozen, whole = (browser.find(each).rect for each in (".lane .frozen", ".lane"))
    assert whole["x"] < frozen["x"] < whole["x"] + whole["width"] - frozen["width"] - 2
    browser.click("Next tasks")
    browser.wait_text("tasks 51 to 60, of 60")
    browser.evaluate(f"location.hash = '#/jobs/{owner}'")
    browser.wait_text("failed It exited with 3.", ".title")


def test_a_restart_is_told_and_outlived(browser, agent):
    browser.expects_failed_requests = True
    web = Web(agent)
    browser.open(web.url)
    browser.wait_text("0 running", ".tile")
    browser.wait_text("Healthy", "#health")
    agent.stop()
    browser.wait_text("The agent is stopped or restarting", "#notice")
    browser.wait_text("0 running", ".tile")
    agent.start()
    agent.submit(*FOREVER)
    browser.wait_text("The scheduler restarted at", "#notice")
    browser.wait_text("1 running", ".tile")
    web.stop()
    browser.wait_text("capsched web cannot be reached", "#notice")


def test_what_is_missing_is_explained(browser, agent):
    browser.expects_failed_requests = True
    agent.wait_ended(agent.submit("true"))
    web = Web(agent, env={"CAPSCHED_CHART_JS": "/nowhere"})
    for view, words in {"jobs/99": "There is no job 99", "other": "There is no such view",
                        "history": "libjs-chart.js", "jobs?page=9": "not that many jobs"}.items():
        browser.open(f"{web.url}#/{view}")
        browser.wait_text(words)


def test_each_view_fits_a_phone(browser, start_agent):
    agent = start_agent(teams("50s"))
    borrow_and_claim(agent)
    job = agent.submit("-q", "builds", "--hold", "--name", "x" * 200, "true")
    web = Web(agent)
    browser.resize(360, 700)
    for view, last in {"": ".node", "jobs": "footer", f"jobs/{job}": ".events",
                       "history": "[data-key='Use by queue and user']"}.items():
        browser.open(f"{web.url}#/{view}")
        browser.find(last)
        assert browser.evaluate("[...document.querySelectorAll('html, .scroll')].filter("
                                "(each) => each.scrollWidth > each.clientWidth).length") == 0, view


def open_report(browser, client, *arguments):
    path = client.work / "report.html"
    path.write_text(client.cli(*arguments, "--html").stdout)
    browser.open(path.as_uri())


def test_the_usage_report_stands_alone(browser, agent):
    agent.wait_ended(agent.submit("-c", 4, "--name", MARKUP, "sh", "-c", "sleep 0.5; exit 1"))
    open_report(browser, agent, "usage", "--name", MARKUP)
    browser.wait_text(f"name {MARKUP}", ".title")
    browser.wait_text("1 with 1 failure", ".tile")
    wait_until(lambda: browser.count_painted("[data-key=default]", "--own") > 100, "the chart")
    assert browser.evaluate("performance.getEntriesByType('resource').length") == 0


def test_two_configurations_stand_side_by_side(browser, offline):
    (offline.work / "old.conf").write_text(teams("10s", research=25))
    (offline.work / "new.conf").write_text(teams("10s", research=75))
    (offline.work / "work.jsonl").write_text("\n".join(json.dumps(
        {"at": at, "submit": queue, "queue": queue, "tasks": tasks, "mem": "1M", "runtime": 400})
        for at, queue, tasks in ((0, "builds", 4), (100, "research", 3))))
    open_report(browser, offline, "simulate", "--config", "old.conf", "--compare", "new.conf",
                "work.jsonl")
    browser.wait_texts("[data-key=builds].runs .card > header",
                       ["builds with old.conf 1 reclaim", "builds with new.conf 3 reclaims"])
    old, new = (f"[data-key=research].runs > :nth-child({i})" for i in (1, 2))
    browser.wait_text("was guaranteed 25%", old)
    browser.wait_text("Mean wait 9s −3min 14s", new)
    # Research has about 1,200 guaranteed CPU seconds in place of 700, on the same axes.
    for scheme in ("light", "dark"):
        browser.set_scheme(scheme)
        wait_until(lambda: browser.count_painted(new, "--own") >
                   1.5 * browser.count_painted(old, "--own") > 0, f"the {scheme} charts")
    browser.click("Memory")
    browser.find(f"{new} [aria-label^=Memory]")
