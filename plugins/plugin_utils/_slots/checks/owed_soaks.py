"""The Nodes whose soak had not passed when a play began. They go first, and hold back every other host."""

from collections.abc import Collection

from ..._common import SlotwiseError, names
from ..._kube import soak
from ..failure_domains import NodeLabels
from ..model import Wait
from ..play_spec import PlaySpec


class OwedSoaks:
    def __init__(self, spec: PlaySpec, labels: NodeLabels) -> None:
        self._labels = labels
        self._in_play: Collection[str] = {candidate.node for candidate in spec.candidates}
        self.seconds: dict[str, int] = {}  # By node.
        if spec.running is not None:
            return

        for node, of_node in labels().items():
            seconds = soak.owed_seconds(of_node)
            # A play that asks for no soak, and does not touch that node, may be doing something else altogether.
            is_concerned = node in self._in_play or spec.settings.canary_soak or spec.gated
            if seconds is not None and is_concerned and node not in spec.exempt:
                self.seconds[node] = seconds
        if self.seconds and not spec.can_soak:
            raise SlotwiseError(
                f"{names(list(self.seconds))} has yet to pass the soak or the gates of an earlier run, which needs the "
                "strategy slotwise.kube.rolling_slots. Use that, or accept the node with steer's release"
            )

    def blocker(self, node: str) -> Wait | None:
        if not self.seconds or node in self.seconds:
            return None
        labels = self._labels()
        owing = [name for name in self.seconds if soak.LABEL in labels.get(name, {})]
        if not owing:
            return None
        way_out = (
            "" if set(owing) <= set(self._in_play) else "run for it with --limit, or accept it with steer's release"
        )
        return Wait("soak", f"{names(owing)} has yet to pass the soak or the gates of an earlier run", way_out)
