"""Questions about a lab's present state."""

from cryptography import x509

from .audit import Json
from .lab import Lab

_SECRETS = ("labelSelector=app.kubernetes.io/managed-by", "fieldSelector=type%3Dbootstrap.kubernetes.io/token")


def leftovers(lab: Lab) -> list[str]:
    """What no finished run may leave, in the API or on a node."""
    leases = lab.get("/apis/coordination.k8s.io/v1/leases")["items"]
    secrets = [item for query in _SECRETS for item in lab.get(f"/api/v1/secrets?{query}")["items"]]
    found = list(dict.fromkeys(item["metadata"]["name"] for item in secrets))
    found += [item["metadata"]["name"] for item in leases if item["metadata"]["name"].startswith("slotwise")]
    surged = lab.get("/api/v1/pods?labelSelector=slotwise.kube%2Fsurge")["items"]
    found += [f"{pod['metadata']['name']} surged" for pod in surged if "deletionTimestamp" not in pod["metadata"]]
    for name, node in lab.nodes().items():
        found += [f"{name} {taint['key']}" for taint in node["spec"].get("taints", []) if "slotwise" in taint["key"]]
        records = {**node["metadata"].get("annotations", {}), **node["metadata"]["labels"]}
        found += [
            f"{name} {record}"
            for record in ("cordon", "unfinished", "evicted", "soak")
            if f"slotwise.kube/{record}" in records
        ]
        found += [f"{name} {path.name}" for path in lab.disk(name).glob("usr/**/bin/.slotwise-*") if path.is_file()]
    return found


def configz(lab: Lab, node: str) -> Json:
    return dict(lab.get(f"/api/v1/nodes/{node}/proxy/configz")["kubeletconfig"])


def certificate(lab: Lab, host: str, path: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(lab.ssh(host, f"cat {path}").encode())
