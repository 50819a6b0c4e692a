"""An API server verifies the kubelets once all of them have a serving certificate, and for as long as all keep one."""

from typing import Any

from .....module_utils._node.system.commands import flag
from ...._common import names
from ...._plan.components import kubeadm, serving_certificates
from ...._plan.components.serving_certificates import FLAG
from ...._plan.model import Serving
from ...._plan.owned_values import Key
from .inputs import Inputs

_KEY = ("flag", FLAG)


def wanted(inputs: Inputs) -> dict[Key, Any]:
    states = _states(inputs)
    lacking = [node for node, state in states.items() if state is not Serving.HAS]
    if Serving.LEAVING in states.values():
        return {_KEY: None}
    if serving_certificates.is_wanted(inputs.host):
        if _verifies(inputs) or not lacking:
            return _flag(inputs)
        if left_out := [node for node in lacking if states[node] is not Serving.COMING]:
            inputs.draft.note(
                f"its API server does not verify kubelets yet: that takes a run with {names(left_out)} in it, and "
                "with a serving certificate there"
            )
    # Another tool's flag that we have removed must not come back.
    return {_KEY: None} if _was_removed(inputs) else {}


def wanted_later(inputs: Inputs) -> dict[Key, Any]:
    """Returns the flag if it is wanted once this step of the run has given every kubelet its certificate."""
    if _verifies(inputs) or not serving_certificates.is_wanted(inputs.host):
        return {}
    states = set(_states(inputs).values())
    return _flag(inputs) if Serving.COMING in states and states <= {Serving.HAS, Serving.COMING} else {}


def _was_removed(inputs: Inputs) -> bool:
    return _KEY in inputs.owned.entries and inputs.owned.entries[_KEY].value is None


def _verifies(inputs: Inputs) -> bool:
    server = kubeadm.api_server(inputs.host.seen.control_plane)
    return server is not None and flag(server.argv, FLAG) is not None


def _states(inputs: Inputs) -> dict[str, Serving | None]:
    known = inputs.cluster.serving_certificates
    return {node: known.get(node) for node in inputs.cluster.nodes} if known else {inputs.host.node_name: None}


def _flag(inputs: Inputs) -> dict[Key, Any]:
    directory = kubeadm.cluster_certificates_dir(inputs.cluster.config)
    return {_KEY: [inputs.flag(FLAG) or inputs.flag("client-ca-file") or f"{directory}/ca.crt"]}
