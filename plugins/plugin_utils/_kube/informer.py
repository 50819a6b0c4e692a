"""A copy of all objects of one kind: listed once, and then kept by watches.

A watch that has stalled looks like one with nothing to tell. So each is asked to end after a second, and its end is the
proof that the copy was whole at that time. Whoever finds that the copy lags has to ask the API server.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from .._common import SlotwiseError
from .._common.collector import collector_paused
from .client import ApiError, Client, Json

T = TypeVar("T")
Subscriber = Callable[[T, bool], None]
"""A subscriber is given an object, and whether that object still exists."""

WATCH_SECONDS = 1
MOST_LAG = 2.0
_MOST_EVENTS = 500  # With more in one watch, the server may have had no time to send them all.
_GONE = 410
ANY_VERSION = "0"  # The resourceVersion that asks for whatever the API server has in its cache.


class Informer(Generic[T]):
    """An informer's thread only collects changes. `sync` tells the subscribers, on the caller's thread."""

    def __init__(self, client: Client, path: str, parse: Callable[[Json], T]) -> None:
        self._client = client
        self._path = path
        self._parse = parse
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._objects: dict[str, T] = {}  # By UID.
        self._changes: dict[str, tuple[T, bool]] = {}
        self._subscribers: list[Subscriber[T]] = []
        self._version = ""
        self._events = 0
        self._whole_at = -math.inf
        self._watching = False
        self._list()
        self._changes.clear()

    def subscribe(self, subscriber: Subscriber[T]) -> None:
        self._subscribers.append(subscriber)

    def objects(self) -> list[T]:
        with self._lock:
            return list(self._objects.values())

    def watch(self) -> None:
        """Starts the thread that watches. Only a process that does not fork may call this."""
        self._watching = True
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def sync(self) -> bool:
        """Tells the subscribers what has changed. Returns whether they now know all up to MOST_LAG ago."""
        with self._lock:
            changes = self._changes
            self._changes = {}
            whole_at = self._whole_at

        for changed, exists in changes.values():
            for subscriber in self._subscribers:
                subscriber(changed, exists)
        return self._watching and time.monotonic() - whole_at <= MOST_LAG

    def _list(self) -> None:
        asked_at = time.monotonic()
        objects: dict[str, T] = {}
        version = ""

        with collector_paused():
            for page in self._client.pages(self._path):
                for item in page.get("items") or ():
                    objects[item["metadata"]["uid"]] = self._parse(item)
                version = page["metadata"]["resourceVersion"]

        with self._lock:
            # The objects that are gone come first, as a new object may have the name of one.
            for uid, old in self._objects.items():
                if uid not in objects:
                    self._changes[uid] = (old, False)
            for uid, new in objects.items():
                if new != self._objects.get(uid):
                    self._changes[uid] = (new, True)
            self._objects = objects
            self._version = version
            self._whole_at = asked_at

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                if not self._version:
                    self._list()
                self._watch_once()
            except (SlotwiseError, ValueError, KeyError):
                # Whoever needs the objects meanwhile asks the API server, and reports its error.
                self._closed.wait(WATCH_SECONDS)

    def _watch_once(self) -> None:
        ends = time.monotonic() + WATCH_SECONDS
        self._events = 0
        try:
            self._client.watch(self._path, self._version, WATCH_SECONDS, self._on_event)
        except ApiError as error:
            if error.status == _GONE:
                self._version = ""
            raise

        seconds_early = ends - time.monotonic()
        if seconds_early > 0:
            self._closed.wait(seconds_early)
        elif self._events <= _MOST_EVENTS:
            with self._lock:
                self._whole_at = ends

    def _on_event(self, event_type: str, item: Json) -> None:
        uid = item["metadata"]["uid"]
        parsed = self._parse(item)
        exists = event_type != "DELETED"
        with self._lock:
            self._objects[uid] = parsed
            self._changes[uid] = (parsed, exists)
            if not exists:
                del self._objects[uid]
        self._version = item["metadata"]["resourceVersion"]
        self._events += 1


class ChangeFeed(Informer[T]):
    """An informer that lists nothing, and tells only of what changes from now on.

    Whoever keeps objects current with it has to read them again whenever `starts` has risen: changes were missed.
    """

    starts = 0

    @property
    def version(self) -> str:
        """The feed tells of every change to an object that was read as of this resourceVersion, or a later one."""
        return self._version or ANY_VERSION

    def _list(self) -> None:
        asked_at = time.monotonic()
        no_object = self._client.get(self._path, fieldSelector="metadata.name=", resourceVersion=ANY_VERSION)
        with self._lock:
            self.starts += 1
            self._objects = {}
            self._version = no_object["metadata"]["resourceVersion"]
            self._whole_at = asked_at
