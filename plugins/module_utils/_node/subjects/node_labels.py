"""The host's part in registering its Node again."""

from __future__ import annotations

from dataclasses import dataclass, field

from .. import paths
from ..protocol import FROM_EARLIER_STEP, NodeTask, Result
from ..system import files


@dataclass(frozen=True)
class SaveNode(NodeTask):
    """Keeps a copy of the Node on the host while it is deleted, in case the run is interrupted."""

    node: dict[str, object] | None = field(default=None, metadata=FROM_EARLIER_STEP)

    def run(self) -> Result:
        files.write(paths.SAVED_NODE, files.record(node=self.node))
        return Result()
