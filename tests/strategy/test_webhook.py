"""What rolling_slots_webhook_url is told."""

import pytest

from tools.local.chat import Chat
from tools.local.harness import eventually, hosts, mark, play


@pytest.fixture
def chat():
    with Chat() as server:
        yield server


def test_a_run_of_several_plays_and_batches_has_one_start_and_one_end(project, chat, stock):
    project.inventory(hosts(2))
    roll = play(stock=stock, keywords={"serial": 1}, webhook_url=chat.url)
    run = project.run([roll, roll], "-vvv", env={"CI_JOB_URL": "https://ci.example/7"})

    started, ended = chat.texts
    assert started.startswith("The play roll has started.") and "https://ci.example/7" in started
    assert ended.startswith("The play roll has ended well") and "ok: h1, h2" in ended
    assert chat.secret not in run.output


def test_a_failure_is_told_though_no_later_play_runs_and_mentions_nobody(project, chat):
    project.inventory(hosts(2))
    fail = {"name": "@channel <!here> [safe](https://example.org)", "shell": "echo hunter2; false"}
    project.run([play([fail], webhook_url=chat.url, window=1), play()], status=2)

    _started, text = chat.texts
    assert "has FAILED" in text and "&lt;!here&gt;" in text and "not reached: h2" in text
    assert [word for word in ("@channel", "<!here>", "](", "hunter2") if word in text] == []


def test_bad_input_is_told_as_a_refusal(project, chat):
    project.inventory(hosts(1))
    assert project.start(play(webhook_url=chat.url, window="many")).process.wait(120) != 0
    (text,) = chat.texts
    assert "was refused" in text and "rolling_slots_window" in text


def test_a_long_wait_is_told_once(project, chat):
    project.inventory(hosts(1))
    holder = project.start(play([mark(after="go")]))
    project.sees("start h1 work")
    project.run(play(webhook_url=chat.url, wait_timeout=6), status=2)
    project.signal("go")
    holder.ends()
    assert [("has waited" in text and "it is held by" in text) for text in chat.texts] == [False, True, False]


def test_check_mode_tells_nothing(project, chat):
    project.inventory(hosts(1))
    project.run(play(webhook_url=chat.url), "--check")
    assert chat.texts == []


@pytest.mark.parametrize(("status", "warning"), [(None, "it did not answer"), (404, "status 404"), (302, "status 302")])
def test_a_dead_hook_fails_no_run(project, status, warning):
    project.inventory(hosts(1))
    with Chat(status) as chat:
        run = project.run(play(webhook_url=chat.url))
        eventually(lambda: len(chat.texts) == 2)
    assert warning in run.output and chat.secret not in run.output


def test_a_mistyped_url_is_refused_and_not_shown(project):
    project.inventory(hosts(1))
    run = project.start(play(webhook_url="hooks.example/services/T0/B0/abcdef"))
    assert run.process.wait(120) != 0
    assert "rolling_slots_webhook_url is not a URL" in run.output and "abcdef" not in run.output
