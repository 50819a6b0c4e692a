"""The host's part in registering its Node again."""

from __future__ import annotations

from .. import paths
from ..protocol import NodeTask, from_earlier_step
from ..system import files


class SaveNode(NodeTask):
    """Keeps a copy of the Node on the host while it is deleted, in case the run is interrupted."""

    node: dict[str, object] | None = from_earlier_step()

    def run(self) -> None:
        files.write(paths.SAVED_NODE, files.record(node=self.node))
