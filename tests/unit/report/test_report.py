import json

from ansible_collections.slotwise.kube.plugins.plugin_utils import _report
from ansible_collections.slotwise.kube.plugins.plugin_utils._report import summary, timeline
from tests.report.journals import entry, fleet, save, troubled


def finish(journal, json_path=None, html_path=None):
    run = _report.read(journal.parent)
    said = [
        *map(summary.render, run.plays[-1:]),
        *(text for _written, text in _report.write(run, json_path, html_path)),
    ]
    return "\n".join(said).splitlines()


def test_summary_says_who_failed_who_was_left_and_what_held_the_run_up(tmp_path):
    assert finish(save(tmp_path, troubled())) == [
        'Summary of "Upgrade": 3 ok, 1 failed, 1 not reached in 1m40s',
        "  failed       w4",
        "  not reached  w5",
        "  slots        up to 2 of 2 in use, busy 60% of the time",
        "  slowest      w1 50s (30s draining), w2 40s, w4 20s",
        "  waited       50s: PodDisruptionBudget shop/db (w2, w4, w5)",
        "  waited       30s: the window of 2 is full (w2, w4, w5)",
    ]


def test_summary_of_a_large_fleet_is_as_short(tmp_path):
    lines = finish(save(tmp_path, fleet(500, 25)))
    assert len(lines) == 4 and max(map(len, lines)) < 200


def test_json_has_each_hosts_steps_the_slot_time_lost_and_the_plan(tmp_path):
    path = tmp_path / "new" / "report.json"
    finish(save(tmp_path, troubled(), {"w1": "kubelet: running 1.33.4, wanted 1.34.3"}), json_path=str(path))
    report = json.loads(path.read_text())
    assert (report["version"], report["seconds"], report["complete"]) == (1, 100, False)
    (play,) = report["plays"]
    spans = {
        row["host"]: [(span["step"], span["start"], span["end"]) for span in row["spans"]] for row in play["hosts"]
    }
    assert list(spans) == ["w1", "w3", "w2", "w4", "w5"]
    assert spans["w1"] == [("draining", 0, 30), ("applying", 30, 40), ("verifying", 40, 50)]
    assert spans["w2"] == [("waiting", 0, 10), ("waiting", 10, 60), ("working", 60, 100)]
    assert [(holdup["kind"], holdup["idle_slot_seconds"]) for holdup in play["holdups"]] == [
        ("budget", 60),
        ("window", 0),
    ]
    assert play["holdups"][0]["why"] == "budget shop/db"
    assert report["plan"]["w1"]["actions"][0]["reason"] == "kubelet: running 1.33.4, wanted 1.34.3"


def test_batches_make_one_play_and_a_namesake_on_the_same_hosts_another():
    entries = [
        entry(moment + offset, event, **details)
        for moment, host in ((0, "a"), (5, "b"), (10, "a"))
        for offset, event, details in (
            (0, "play", {"hosts": [host]}),
            (0, "admitted", {"host": host}),
            (5, "released", {"host": host, "outcome": "ok"}),
            (5, "end", {"not_reached": []}),
        )
    ]
    run = timeline.build(entries, {})
    assert [play.by_outcome() for play in run.plays] == [{"ok": ["a", "b"]}, {"ok": ["a"]}]
    assert run.complete


def test_run_is_not_complete_while_a_later_play_has_yet_to_begin():
    entries = [
        entry(0, "play", hosts=["cp1"]),
        entry(0, "admitted", host="cp1"),
        entry(5, "released", host="cp1", outcome="ok"),
    ]
    assert timeline.build(entries, {"w1": {"level": "api", "slot": False, "actions": []}}).complete
    assert not timeline.build(entries, {"w1": {"level": "drain", "slot": True, "actions": []}}).complete
    assert timeline.build(entries, {"new": {"level": "join", "slot": False, "actions": []}}).complete
    assert timeline.build(entries, {"cp2": {"level": "join", "slot": True, "actions": []}}).pending == ["cp2"]


def test_journal_that_breaks_off_reports_the_running_hosts_as_interrupted(tmp_path):
    journal = save(tmp_path, troubled()[:6])
    journal.write_text(journal.read_text() + '{"version": 1, "t"')
    assert "1 ok, 1 interrupted, 3 not reached" in finish(journal)[0]


def test_clock_set_back_gives_no_negative_time():
    entries = [
        entry(50, "play", hosts=["a"]),
        entry(60, "admitted", host="a"),
        entry(0, "released", host="a", outcome="ok"),
    ]
    assert timeline.build(entries, {}).plays[0].hosts[0].seconds == 0


def test_run_without_a_slot_replaces_the_report_of_an_earlier_one(tmp_path):
    page = tmp_path / "report.html"
    page.write_text("Rollout complete")
    assert finish(tmp_path / "journal.jsonl", html_path=str(page)) == [str(page)]
    assert "No host took a slot" in page.read_text()


def test_report_that_cannot_be_written_is_said_and_the_other_still_is(tmp_path):
    lines = finish(save(tmp_path, troubled()), json_path=str(tmp_path), html_path=str(tmp_path / "report.html"))
    assert lines[-2].startswith(f"The report {tmp_path} was not written")
    assert (tmp_path / "report.html").exists()
