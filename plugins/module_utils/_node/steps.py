"""The steps that run on a node, by the names that the roles use."""

from __future__ import annotations

from typing import Any, Callable

from . import balancer, certificates, control_plane, etcd, join, kubeadm, kubelet, orders
from .system import exclusive

STEPS: dict[str, tuple[type, Callable[[Any], dict[str, Any]]]] = {
    "seed": (orders.Seed, join.seed),
    "stage": (orders.Stage, kubeadm.stage),
    "tidy": (orders.Tidy, kubelet.tidy),
    "request_certificate": (orders.Request, certificates.request),
    "sign_certificate": (orders.Sign, certificates.sign),
    "install_certificate": (orders.Install, certificates.install),
    "share": (orders.Share, join.share),
    "join": (orders.Join, join.join),
    "repair": (orders.Repair, kubelet.repair),
    "upgrade": (orders.Upgrade, kubeadm.upgrade),
    "renew": (orders.Renew, certificates.renew),
    "check_control_plane": (orders.Spare, control_plane.check),
    "await_control_plane": (orders.Steady, control_plane.await_steady),
    "save_node": (orders.SaveNode, join.save_node),
    "apply": (orders.Apply, kubelet.apply),
    "settle": (orders.Apply, kubelet.settle),
    "roll_back": (orders.Apply, kubelet.roll_back),
    "rebalance": (orders.Rebalance, balancer.rebalance),
    "check_quorum": (orders.Leave, etcd.check_leave),
    "leave_etcd": (orders.Leave, etcd.leave),
    "reset": (orders.Reset, kubeadm.reset),
}


def perform(step: str, fields: dict[str, Any]) -> dict[str, Any]:
    kind, function = STEPS[step]
    if fields.get("spare"):
        fields = {**fields, "spare": orders.Spare(**fields["spare"])}
    with exclusive():
        return {"changed": True, **function(kind(**fields))}
