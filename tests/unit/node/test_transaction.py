"""The one transaction, with a service that reads one file as it starts."""

import contextlib

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError, Recovery
from ansible_collections.slotwise.kube.plugins.module_utils._node.runner import run_tasks
from ansible_collections.slotwise.kube.plugins.module_utils._node.smoke import Smoke, SmokeCheck
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.transaction import Confirm, RollBack, Transaction
from ansible_collections.slotwise.kube.plugins.module_utils._node.undo_log import UndoLog

FILE, RUNNING = "/etc/service.conf", "/run/service"


def restart():
    files.write(RUNNING, files.read(FILE))
    if files.read(FILE) == "fatal":
        raise NodeError("It exits.")


class Serves(SmokeCheck):
    name = Smoke.DNS
    claim = "it served"
    patience = 0

    def problem(self):
        return "it does not" if "useless" in files.read(RUNNING) else None


class Configure(Transaction):
    directory = paths.PREVIOUS
    service = "The service"

    content: str | None = None
    reboots: bool = False

    @property
    def is_confirmed_later(self):
        return self.reboots

    def replaced_files(self):
        return [FILE] if self.content else []

    def apply(self):
        if self.content:
            files.write(FILE, self.content)
        if not self.reboots:
            restart()
        return {}

    def is_in_effect(self):
        return files.read(RUNNING) == files.read(FILE)

    @contextlib.contextmanager
    def reverting(self, log):
        yield {}
        restart()


@pytest.fixture(autouse=True)
def service(root):
    files.write(FILE, "first")
    restart()


def change(content=None, checks=None, **how):
    return run_tasks([Configure([Serves()] if checks is None else checks, content, **how)])[0]


def state():
    return files.read(FILE), files.read(RUNNING), UndoLog(paths.PREVIOUS).is_open


def test_a_change_that_works_is_committed():
    assert (change("second").error, state()) == ("", ("second", "second", False))


def test_a_service_that_does_not_start_gets_its_file_back():
    result = change("fatal")
    assert (result.recovery, state()) == (Recovery.CHECK_ROLLBACK, ("first", "first", False))
    assert result.error == f"It exits.\nThe change was rolled back on this host: {FILE}."


def test_a_service_that_starts_and_does_not_serve_is_rolled_back_and_the_check_is_named():
    lines = change("useless").error.splitlines()
    assert lines[0] == "The smoke check dns failed: before the change, it served; now, it does not."
    assert lines[1].endswith("-e slotwise_waive_checks=dns")
    assert state() == ("first", "first", False)


def test_what_did_not_work_before_does_not_count():
    assert change("useless", checks=[]).error == ""
    assert (change("useless too").error, state()) == ("", ("useless too", "useless too", False))


def test_a_rollback_undoes_its_own_change_and_not_one_that_a_dead_run_left_open_over_a_reboot():
    change("second", reboots=True)
    restart()
    assert UndoLog(paths.PREVIOUS).is_open
    change("useless")
    assert state() == ("second", "second", False)


@pytest.mark.parametrize("has_restarted", [True, False])
def test_a_rollback_never_goes_back_to_an_open_change_that_does_not_work(has_restarted):
    change("useless", reboots=True)
    if has_restarted:
        restart()
    assert "smoke check dns failed" in change("useless too").error
    assert state() == ("first", "first", False)


@pytest.mark.parametrize(("content", "stays"), [("second", "second"), ("useless", "first")])
def test_a_later_run_settles_an_open_change_by_what_worked_before_it(content, stays):
    change(content, reboots=True)
    restart()
    (result,) = run_tasks([Confirm(Configure([Serves()]))])
    assert (bool(result.error), state()) == (stays == "first", (stays, stays, False))
    assert not run_tasks([Confirm(Configure([Serves()]))])[0].changed


def test_a_change_with_no_way_back_stays_open_and_fails_every_run_until_it_is_waived():
    files.write(FILE, "useless")
    assert (change().recovery, state()) == (None, ("useless", "useless", True))
    assert "smoke check dns failed" in change().error
    assert (change(checks=[]).error, state()) == ("", ("useless", "useless", False))


def test_a_second_rollback_does_not_overwrite_a_repair_made_by_hand():
    change("second")
    assert "rolled back" in run_tasks([RollBack(Configure([Serves()]))])[0].error
    files.write(FILE, "repaired")
    assert "rolled back" not in run_tasks([RollBack(Configure([Serves()]))])[0].error
    assert files.read(FILE) == "repaired"


def test_a_rollback_that_does_not_help_is_not_said_to_have():
    files.write(FILE, "useless")
    result = change("useless too")
    assert (result.recovery, "did not help" in result.error, state()[2]) == (None, True, True)


def test_a_crash_in_a_change_is_rolled_back_and_fails_the_host_with_its_place(monkeypatch):
    def crash(_self):
        files.write(FILE, "half")
        raise KeyError("oops")

    monkeypatch.setattr(Configure, "apply", crash)
    assert change("second").error.startswith("KeyError in test_transaction.py, line ")
    assert state() == ("first", "first", False)


def test_a_crash_outside_a_transaction_fails_the_host_too(monkeypatch):
    monkeypatch.setattr(Configure, "prepare", lambda _self: 1 / 0)
    assert change("second").error.startswith("ZeroDivisionError in ")
