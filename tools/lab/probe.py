"""A client that keeps asking the API, to show whether it stayed available."""

import threading
from dataclasses import dataclass, field
from typing import Self

from . import audit
from .lab import Lab


@dataclass
class Probe:
    """`with Probe(lab) as probe:` reads through the cluster's endpoint, and so from etcd, five times a second."""

    lab: Lab
    timeout: float = 5
    answers: int = 0
    failures: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._ask, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _ask(self) -> None:
        while not self._done.wait(0.2):
            try:
                self.lab.get("/api/v1/namespaces/default", self.timeout)
            except OSError as error:
                self.failures.append(f"{audit.now()} {error}")
            else:
                self.answers += 1
