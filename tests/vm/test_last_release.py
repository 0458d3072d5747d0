"""From the last release's own package to today's."""

from harness import Service, User
from installation import PROGRAMS, package, run
from test_packages import check_upgrade


def test_an_upgrade_keeps_tasks_history_and_configuration():
    alice = User.named("alice")
    run("dpkg", "--install", package("previous.deb"))
    try:
        service = Service(PROGRAMS)
        ended = service.submit("sh", "-c", "exit 3", user=alice)
        service.wait_ended(ended)
        check_upgrade(service, alice, "dpkg", "--force-confold", "--install",
                      package("capsched_*.deb"))
        assert service.wait_ended(ended)["exit_code"] == 3
    finally:
        run("dpkg", "--purge", "capsched")
