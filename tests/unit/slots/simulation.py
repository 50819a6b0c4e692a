"""Several engines on one store, in simulated time, with a judge that knows only what really happened.

Each controller is a thread, but one runs at a time and the turn passes at every request, so a seed fixes the run.
"""

import heapq
import random
import threading
from dataclasses import dataclass
from itertools import count

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.admission import (
    Admission,
    AdmissionConfig,
    CheckResults,
    Checks,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Candidate, Limits, Wait
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores.store import ClaimConflict, StoreUnavailable
from tests.unit.slots.memory_store import MemoryStore

LEASE = 6
GROUPS, LABELS = ("a", "b", "c"), ("zone", "rack")


class Crash(BaseException):
    pass


@dataclass
class Work:
    run: "Controller"
    host: str
    since: float
    until: float
    left: float


class World:
    def __init__(self, seed, faults=True, latency=0.02):
        self.chance, self.faults, self.latency = random.Random(seed), faults, latency
        self.now, self.store = 0.0, MemoryStore()
        self.work, self.violations, self.errors, self.admissions = [], [], [], []
        self.repairs = set()
        self._due, self._ties, self._done = [], count(), threading.Semaphore(0)
        self.groups = {
            f"h{number}": frozenset(group for group in GROUPS if self.chance.random() < 0.4)
            for number in range(self.chance.randint(2, 8))
        }
        self.labels = {
            host: {key: value for key in LABELS if (value := self.chance.choice(("", "x", "y", "y")))}
            for host in self.groups
        }
        self.broken = {host for host in self.groups if faults and self.chance.random() < 0.15}
        self.controllers = [Controller(self, f"run{number}") for number in range(self.chance.randint(2, 4))]

    def run(self):
        for controller in self.controllers:
            self.at(self.chance.choice((0, 0, 0.3, 2)), controller.turn)
            threading.Thread(target=controller.live, daemon=True).start()
        self.pass_turn()
        self._done.acquire()
        if self.errors:
            raise self.errors[0]
        return self

    def at(self, delay, what):
        heapq.heappush(self._due, (self.now + delay, next(self._ties), what))

    def pass_turn(self):
        while self._due:
            self.now, _tie, what = heapq.heappop(self._due)
            if not callable(what):
                return what.release()
            what()
        return self._done.release()

    def admit(self, work, claimed_at):
        if work.host in work.run.seen_broken:
            self.repairs.add(len(self.admissions))
        self.admissions.append((work.run.name, work.host))
        self.work.append(work)
        self.judge(work, claimed_at)

    def judge(self, work, claimed_at=None):
        """`claimed_at` is given for an admission, and not for a renewal."""
        if self.now >= work.until:
            return
        others = [other for other in self.work if other is not work and self.now < other.until]
        if any(other.host == work.host for other in others):
            self.violations.append(f"{work.host} is worked on by two runs at once")
        if claimed_at is None:
            return
        in_use = {work.host, *(other.host for other in others)}
        if work.host not in work.run.seen_broken:
            in_use |= self.broken
        for run in {work.run, *(other.run for other in others if other.since < claimed_at)}:
            if len(in_use) > run.limits.window:
                self.violations.append(f"{sorted(in_use)} pass the window of {run.name}")
            for group, most in run.limits.groups.items():
                if group in self.groups[work.host] and sum(group in self.groups[host] for host in in_use) > most:
                    self.violations.append(f"{sorted(in_use)} pass the limit of {run.name} on {group}")
            for key, limit in run.limits.labels.items():
                alike = {host for host in self.groups if self.value(key, host) == self.value(key, work.host)}
                if len(in_use & alike) > (max(1, len(alike) // 2) if limit == "50%" else int(limit)):
                    self.violations.append(f"{sorted(in_use)} pass the limit of {run.name} on {key}")
            if len({self.value(run.limits.zone_label, host) for host in in_use}) > 1:
                self.violations.append(f"{sorted(in_use)} are in several zones, against the wish of {run.name}")

    def value(self, key, host):
        return self.labels[host].get(key, "")

    def zones_in_turn(self):
        """The runs in the middle of whose zone some run admitted a host of another."""
        for run in (run for run in self.controllers if run.limits.zone_label):
            for zone in {self.value("zone", host) for host in run.hosts}:
                own = [
                    at
                    for at, (name, host) in enumerate(self.admissions)
                    if name == run.name and self.value("zone", host) == zone and at not in self.repairs
                ]
                between = range(own[0], own[-1]) if own else ()
                if any(self.value("zone", self.admissions[at][1]) != zone and at not in self.repairs for at in between):
                    yield run.name


class Controller(Checks):
    """The engine's store, surroundings and caller, all at once."""

    def __init__(self, world, name):
        chance = self.chance = world.chance
        self.world, self.name, self.turn = world, name, threading.Semaphore(0)
        self.limits = Limits(
            chance.randint(1, 3),
            {g: chance.randint(1, 2) for g in GROUPS if chance.random() < 0.5},
            {"rack": chance.choice(("1", "2", "50%"))} if chance.random() < 0.3 else {},
            "zone" if chance.random() < 0.3 else "",
        )
        self.hosts = chance.sample(sorted(world.groups), chance.randint(1, len(world.groups)))
        self.forks = chance.randint(1, 4)
        self.crash_at = chance.uniform(0, 6) if world.faults and chance.random() < 0.25 else None
        self.skew = chance.choice((-3600, 0, 3600))
        self.finished, self.lost, self.stopped, self.crashed = [], [], "", False
        self.seen_broken, self._claimed_at = set(), {}

    def live(self):
        self.turn.acquire()
        try:
            self._play()
        except Crash:
            self.crashed = True
            self.world.work = [work for work in self.world.work if work.run is not self]
        except Exception as error:
            self.world.errors.append(error)
        self.world.pass_turn()

    def _play(self):
        world = self.world
        config = AdmissionConfig(
            self.name, "play", self.limits, LEASE, 2 * LEASE if world.faults else 1000, world.groups
        )
        self.engine = Admission(config, self, self, lambda: world.now + self.skew, self._hear, self.chance)
        self.engine.allow(self.forks, Wait("forks", ""))
        self.engine.offer(Candidate(host, host, world.groups[host]) for host in self.hosts)
        while self._mine() or not (self.stopped or len(self.finished + self.lost) == len(self.hosts)):
            pause = min(max(self.engine.tick(), 0.001), 0.5)
            self._sleep(pause)
            for work in self._mine():
                self._advance(work, pause)
            assert world.now < 2000, "the run never ends"
        self.engine.close()
        while (pause := self.engine.tick()) < LEASE and not self.engine.settled:
            self._sleep(pause)

    def _advance(self, work, seconds):
        world = self.world
        if world.now >= work.until:
            return
        work.left -= seconds
        # A node is cordoned for part of its turn, and some are left that way.
        if self.chance.random() < 0.3:
            (world.broken.discard if work.host in world.broken else world.broken.add)(work.host)
        if work.left <= 0:
            (world.broken.add if world.faults and self.chance.random() < 0.15 else world.broken.discard)(work.host)
            self._end(work, self.finished)

    def _end(self, work, outcomes):
        self.world.work.remove(work)
        outcomes.append(work.host)
        self.engine.release(work.host)

    def _mine(self):
        return [work for work in self.world.work if work.run is self]

    def _hear(self, event):
        world, work = self.world, next((work for work in self._mine() if work.host == event.get("host")), None)
        if event["event"] == "admitted":
            length = min(0.05 * self.chance.paretovariate(0.6), 1.5 * LEASE)
            admitted = Work(self, event["host"], world.now, event["until"] - self.skew, length)
            world.admit(admitted, self._claimed_at[event["host"]])
        elif event["event"] == "renewed" and work:
            work.until = event["until"] - self.skew
            world.judge(work)
        elif event["event"] == "lost" and work:
            world.at(0, lambda: work in world.work and self._end(work, self.lost))
            if world.now < work.until:
                world.violations.append(f"{work.host} was taken from {self.name} within its time")
        elif event["event"] == "stopped":
            self.stopped = event["why"]

    def _sleep(self, seconds):
        self.world.at(seconds, self.turn)
        self.world.pass_turn()
        self.turn.acquire()
        if self.crash_at is not None and self.world.now > self.crash_at:
            raise Crash

    def _travel(self):
        luck = self.chance.random() if self.world.faults else 1
        self._sleep(1.5 * LEASE if luck < 0.002 else 0.7 if luck < 0.03 else self.chance.uniform(0, self.world.latency))

    def _request(self, effect):
        def late():
            try:
                effect()
            except ClaimConflict:
                return

        self._travel()
        luck = self.chance.random() if self.world.faults else 1
        if luck < 0.01:
            raise StoreUnavailable("the request was lost")
        if luck < 0.02:
            self.world.at(self.chance.uniform(0, 2), late)
            raise StoreUnavailable("the request is still on its way")
        try:
            return effect()
        finally:
            self._travel()
            if luck < 0.04:
                raise StoreUnavailable("the reply was lost")

    def claims(self):
        return self._request(self.world.store.claims)

    def create(self, claim):
        self._claimed_at[claim.node] = self.world.now
        return self._request(lambda: self.world.store.create(claim))

    def update(self, claim):
        return self._request(lambda: self.world.store.update(claim))

    def delete(self, claim):
        return self._request(lambda: self.world.store.delete(claim))

    def node_labels(self):
        return self.world.labels

    def check(self, claimed, exact):
        if exact or self.chance.random() < 0.5:
            self.seen_broken = self._request(lambda: set(self.world.broken))
        return CheckResults(down=dict.fromkeys(self.seen_broken, "is NotReady"))
