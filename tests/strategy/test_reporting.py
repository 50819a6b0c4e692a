import json

from tools.local.harness import hosts, mark, play


def test_progress_and_reports_tell_of_a_run_that_failed(project, stock):
    project.inventory(hosts(3))
    tasks = [
        {"block": [mark("drain")], "vars": {"rolling_slots_step": "draining"}},
        mark(failed=True) | {"vars": {"rolling_slots_step": "{{ 'apply' }}ing"}},
    ]
    book = play(tasks, stock=stock, window=1, report_json="report.json", report_html="report.html")
    run = project.run(book, status=2)
    (failed,) = project.started()
    assert f"[slots] {failed} takes a slot" in run.stdout
    assert f"[slots] {failed} frees its slot: failed after" in run.stdout
    report = (project.directory / "report.json").read_text()
    assert json.loads(report)["version"] == 1
    assert "draining" in report and "applying" in report and f"{failed} failed, and" in report
    assert failed in (project.directory / "report.html").read_text()


def test_results_are_printed_under_their_own_task(project):
    project.inventory(hosts(2, h1={"after": "end h2 second"}))
    lines = project.run(play([mark(), mark("second")], window=2)).stdout.splitlines()
    before_h1 = lines[: lines.index("ok: [h1]")]
    assert [line for line in before_h1 if line.startswith("TASK")][-1].startswith("TASK [work]")
