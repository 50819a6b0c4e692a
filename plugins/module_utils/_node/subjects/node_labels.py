"""The host's part in registering its Node again."""

from __future__ import annotations

from dataclasses import field

from .. import paths
from ..protocol import FROM_EARLIER_STEP, NodeTask
from ..system import files


class SaveNode(NodeTask):
    """Keeps a copy of the Node on the host while it is deleted, in case the run is interrupted."""

    node: dict[str, object] | None = field(default=None, metadata=FROM_EARLIER_STEP)

    def run(self) -> None:
        files.write(paths.SAVED_NODE, files.record(node=self.node))
