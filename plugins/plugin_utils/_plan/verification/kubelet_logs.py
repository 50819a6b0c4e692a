"""The smoke check that only the controller can make: the API server reaches a kubelet, as `kubectl logs` would."""

from contextlib import suppress

from ....module_utils._node import smoke
from ....module_utils._node.smoke import Smoke
from ....module_utils._node.subjects.control_plane.control_plane_checks import LOGS_OF_NO_POD
from ..._kube import health, records, unfinished
from ..._kube.client import ApiError, Client, NotFound
from .. import UNCHANGED, Api, ApiTask, Recovery, Result

WORKED = "logs_worked"  # In the Node's record of being unfinished, so that a later run holds the host to it too.
_CLAIM = "the API server reached the kubelet, as `kubectl logs` does"


def problem(client: Client, node: str) -> str | None:
    try:
        client.patient(0).text(f"{records.node_path(node)}/{LOGS_OF_NO_POD}")
    except ApiError as error:
        is_the_kubelets_word = error.body.get("kind") != "Status"
        if isinstance(error, NotFound) and is_the_kubelets_word:
            return None
        return f"the kubelet answers {error.status}" if error.status and is_the_kubelets_word else error.message
    return None


class CheckKubeletLogs(ApiTask):
    def run(self, api: Api) -> Result:
        record = unfinished.read(records.get_node(api.client, api.node)) or {}
        if not record.get(WORKED):
            return UNCHANGED
        with suppress(health.WaitTimeout):
            health.wait(lambda: problem(api.client, api.node), smoke.PATIENCE, "", "")
            return UNCHANGED
        # This waits for an API server that is away, for which the kubelet is not to blame.
        records.get_node(api.client, api.node)
        last = problem(api.client, api.node)
        if not last:
            return UNCHANGED
        lines = [smoke.failure(Smoke.KUBELET_LOGS, _CLAIM, last), smoke.waiver([Smoke.KUBELET_LOGS])]
        return Result(changed=False, error="\n".join(lines), recovery=Recovery.ROLL_BACK)
