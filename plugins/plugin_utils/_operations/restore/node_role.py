"""A control plane whose Node the restored cluster lacks registers as a worker: the role is kubeadm's to give."""

from ..._kube import records
from ..._kube.client import Json
from ..._plan.proposal import Api, ApiTask

_ROLE = "node-role.kubernetes.io/control-plane"
_LABELS = (_ROLE, "node.kubernetes.io/exclude-from-external-load-balancers")


class MarkControlPlane(ApiTask):
    """Gives a Node that has no role the labels and the taint that kubeadm gave to another control plane."""

    like: str

    def run(self, api: Api) -> None:
        model = records.get_node(api.client, self.like)
        labels = {name: value for name, value in model["metadata"]["labels"].items() if name in _LABELS}
        taints = [taint for taint in model["spec"].get("taints") or () if taint["key"] == _ROLE]

        def mark(node: Json) -> None:
            if _ROLE in node["metadata"]["labels"]:
                return
            node["metadata"]["labels"].update(labels)
            others = [taint for taint in node["spec"].get("taints") or () if taint["key"] != _ROLE]
            node["spec"]["taints"] = [*others, *taints]

        records.update_node(api.client, api.node, mark)
