"""Journals in the strategy's format, written by hand or by a seeded simulation."""

import heapq
import json
import random

EPOCH = 1_800_000_000


def entry(moment, event, play="Upgrade", **details):
    defaults = {"window": 2, "limits": {}, "store": "lease", "holder": "ana@ops:1:x"} if event == "play" else {}
    return {"version": 1, "t": EPOCH + moment, "play": play, "event": event, **defaults, **details}


def troubled():
    """Five hosts in 100 s: w2 waits for a budget while a slot is free, w4 fails, and w5 is never reached."""
    full = {"kind": "window", "why": "the window of 2 is full"}
    return [
        entry(0, "play", hosts=["w1", "w2", "w3", "w4", "w5"]),
        entry(0, "admitted", host="w1"),
        entry(0, "admitted", host="w3"),
        entry(0, "waiting", hosts=["w2", "w4", "w5"], **full),
        entry(0, "step", host="w1", step="draining"),
        entry(10, "released", host="w3", outcome="ok"),
        entry(
            10,
            "waiting",
            hosts=["w2", "w4", "w5"],
            kind="budget",
            why="PodDisruptionBudget shop/db allows 1 disruption",
        ),
        entry(
            20,
            "waiting",
            hosts=["w2"],
            kind="budget",
            why="PodDisruptionBudget shop/db allows 0 disruptions (db-2 is late)",
        ),
        entry(30, "step", host="w1", step="applying"),
        entry(40, "step", host="w1", step="verifying"),
        entry(50, "released", host="w1", outcome="ok"),
        entry(60, "admitted", host="w2"),
        entry(60, "admitted", host="w4"),
        entry(60, "waiting", hosts=["w5"], **full),
        entry(80, "stopped", why="w4 failed"),
        entry(80, "released", host="w4", outcome="failed"),
        entry(100, "released", host="w2", outcome="ok"),
        entry(100, "end", not_reached=["w5"]),
    ]


def fleet(count, window):
    chance = random.Random(1)
    hosts = [f"worker-{number:03}.eu-west.prod.example" for number in range(count)]
    entries = [entry(0, "play", hosts=hosts, window=window)]
    entries.append(entry(0, "waiting", hosts=hosts[window:], kind="window", why=f"the window of {window} is full"))
    free = [0.0] * window
    for host in hosts:
        moment = heapq.heappop(free)
        entries.append(entry(moment, "admitted", host=host))
        for step, usual in (("draining", 30), ("applying", 15), ("verifying", 8)):
            entries.append(entry(moment, "step", host=host, step=step))
            moment += usual * min(chance.paretovariate(2), 12)
        entries.append(entry(moment, "released", host=host, outcome="ok"))
        heapq.heappush(free, moment)
    return [*sorted(entries, key=lambda each: each["t"]), entry(max(free), "end", not_reached=[])]


def save(directory, entries, reasons=()):
    """`reasons` maps a host to the reason of its one action, or to None. Returns the journal's path."""
    plan = {
        host: {
            "level": "drain" if reason else "none",
            "slot": bool(reason),
            "actions": [{"kind": "k", "reason": reason}] if reason else [],
        }
        for host, reason in dict(reasons).items()
    }
    if plan:
        (directory / "plan.json").write_text(json.dumps({"version": 1, "hosts": plan, "cluster": {"actions": []}}))
    (directory / "journal.jsonl").write_text("".join(json.dumps(each) + "\n" for each in entries))
    return directory / "journal.jsonl"
