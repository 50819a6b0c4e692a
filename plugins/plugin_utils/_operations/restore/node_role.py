"""A control plane whose Node the restored cluster lacks registers as a worker: the role is kubeadm's to give."""

from ..._kube import records
from ..._kube.client import Json
from ..._kube.objects.nodes import CONTROL_PLANE_ROLE
from ..._plan.proposal import Api, ApiTask

_LABELS = (CONTROL_PLANE_ROLE, "node.kubernetes.io/exclude-from-external-load-balancers")


class MarkControlPlane(ApiTask):
    """Gives a Node that has no role the labels and the taint that kubeadm gave to another control plane."""

    like: str

    def run(self, api: Api) -> None:
        model = records.get_node(api.client, self.like)
        labels = {name: value for name, value in model["metadata"]["labels"].items() if name in _LABELS}
        taints = [taint for taint in model["spec"].get("taints") or () if taint["key"] == CONTROL_PLANE_ROLE]

        def mark(node: Json) -> None:
            if CONTROL_PLANE_ROLE in node["metadata"]["labels"]:
                return
            node["metadata"]["labels"].update(labels)
            others = [taint for taint in node["spec"].get("taints") or () if taint["key"] != CONTROL_PLANE_ROLE]
            node["spec"]["taints"] = [*others, *taints]

        records.update_node(api.client, api.node, mark)
