"""The HTML report, as laid out by a real browser."""

import html
import json
import re
import shutil
import subprocess
from itertools import pairwise

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils import _report
from tests.report.journals import entry, fleet, save, troubled

# The page allows no script, so it is measured from a frame around it.
FRAME = """<pre id="result"></pre>
<iframe src="report.html" style="width:%dpx;height:900px" onload="measure(this.contentWindow)"></iframe>
<script>
function measure(view) {
  const page = view.document, all = (query, root = page) => [...root.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect(), scroller = page.querySelector(".timeline");
  const rows = all(".row").map(row => {
    const track = box(row.querySelector(".track")), percent = x => Math.round(100 * (x - track.left) / track.width);
    const bars = all("i", row).map(bar => [bar.className, percent(box(bar).left), percent(box(bar).right)]);
    const {top, bottom} = box(row);
    return {host: row.firstChild.innerText, end: row.lastChild.innerText, top, bottom, bars};
  });
  const chart = box(page.querySelector("svg")), track = box(page.querySelector(".row .track"));
  const path = page.querySelector("path"), ceiling = page.querySelector("svg").viewBox.baseVal.height;
  const used = x => [...Array(ceiling).keys()].filter(y => path.isPointInFill(new view.DOMPoint(x, y + 0.5))).length;
  const paint = bar => view.getComputedStyle(bar).background;
  const ticks = all(".axis b").map(box).filter(tick => tick.width);
  scroller.scrollTop = scroller.scrollHeight;
  result.textContent = JSON.stringify({
    rows,
    text: page.body.innerText,
    height: page.documentElement.scrollHeight,
    scrollsSideways: [page.documentElement, scroller].some(each => each.scrollWidth > each.clientWidth),
    chartOffset: [chart.left - track.left, chart.right - track.right],
    slots: [5, 30, 55, 70, 90].map(used),
    looks: new Set(all(".legend i").map(paint)).size,
    ticksOverlap: ticks.some((tick, index) => index && tick.left < ticks[index - 1].right),
    axisStays: box(page.querySelector(".head")).top == box(scroller).top,
    active: all("script, img, link, [src], [href], [onmouseover]").length,
  });
}
</script>"""


@pytest.fixture
def view(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert browser, "These tests need Chromium: apt-get install chromium"

    def view(entries, reasons=(), width=1280):
        run = _report.read(save(tmp_path, entries, reasons).parent)
        assert list(_report.write(run, None, str(tmp_path / "report.html"))) == [(True, str(tmp_path / "report.html"))]
        (tmp_path / "frame.html").write_text(FRAME % width)
        # Its sandbox does not start as root, which the lab needs. No name resolves, so it cannot call home.
        flags = [
            "--headless",
            "--no-sandbox",
            "--allow-file-access-from-files",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", tmp_path / "frame.html"]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
        return json.loads(html.unescape(re.search(r'<pre id="result">(.*?)</pre>', dom, re.DOTALL)[1]))

    return view


@pytest.mark.parametrize("width", [1280, 400])
def test_five_hosts_are_drawn_where_the_journal_puts_them(view, width):
    page = view(troubled(), {"w1": "kubelet: running 1.33.4, wanted 1.34.3", "cp1": None}, width)
    rows = {row["host"]: row for row in page["rows"]}
    assert rows["w1"]["bars"] == [["draining", 0, 30], ["applying", 30, 40], ["verifying", 40, 50]]
    assert rows["w2"]["bars"] == [["queued", 0, 10], ["budget", 10, 60], ["working", 60, 100]]
    assert [row["end"] for row in page["rows"]] == ["50s", "10s", "40s", "failed", "not reached"]
    assert (page["slots"], page["chartOffset"], page["looks"]) == ([2, 1, 0, 2, 1], [0, 0], 6)
    assert not page["scrollsSideways"] and not page["ticksOverlap"]
    for words in (
        "incomplete after 1m40s",
        "PodDisruptionBudget shop/db",
        "running 1.33.4, wanted 1.34.3",
        "change on cp1",
    ):
        assert words in page["text"]


def test_five_hundred_hosts_each_have_a_row_on_a_page_that_stays_short(view, tmp_path):
    entries = fleet(500, 25)
    page = view(entries, dict.fromkeys(entries[0]["hosts"], "kubelet: running 1.33.4, wanted 1.34.3"))
    rows = page["rows"]
    assert sorted(row["host"] for row in rows) == entries[0]["hosts"]
    assert all(above["top"] + 10 <= above["bottom"] <= below["top"] for above, below in pairwise(rows))
    assert all([bar[0] for bar in row["bars"][-3:]] == ["draining", "applying", "verifying"] for row in rows)
    assert (page["slots"][:3], page["chartOffset"]) == ([25, 25, 25], [0, 0])
    assert page["axisStays"] and page["height"] < 1500 and not page["scrollsSideways"] and not page["ticksOverlap"]
    assert page["text"].count("wanted 1.34.3") == 1
    assert (tmp_path / "report.html").stat().st_size < 500_000


def test_names_and_reasons_stay_text(view):
    text = '"><img src=x onmouseover=x()><script>x()</script>{{ 7 * 7 }}é'
    entries = [
        entry(0, "play", text, hosts=[text], limits={text: 1}, holder=text),
        entry(0, "waiting", text, hosts=[text], kind=text, why=text),
        entry(5, "admitted", text, host=text),
        entry(6, "step", text, host=text, step=text),
        entry(9, "stopped", text, why=text),
    ]
    page = view(entries, {text: text})
    assert page["active"] == 0
    assert page["rows"][0]["host"] == text and f"Stopped: {text}" in page["text"]
