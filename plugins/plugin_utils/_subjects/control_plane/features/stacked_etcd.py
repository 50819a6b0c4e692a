"""The settings of an etcd that runs as a static pod."""

from typing import Any
from urllib.parse import urlsplit

from ...._plan import Refusal
from ...._plan.components import etcd_settings, kubeadm
from ...._plan.owned_values import Key
from .inputs import Inputs


def wanted(inputs: Inputs) -> dict[Key, Any]:
    running = {key[1]: given[-1] for key, given in inputs.has.items() if key[0] == "flag"}
    options = etcd_settings.wanted(inputs.host, inputs.cluster, running)
    if variables := etcd_settings.other_variables(inputs.host):
        raise Refusal(f"etcd_extra_vars has {min(variables)}, and a stacked etcd takes only its own flags from there.")
    if "listen-metrics-urls" in options:
        _check_probes(inputs, options["listen-metrics-urls"])
    return {("flag", name): [value] for name, value in options.items()}


def _check_probes(inputs: Inputs, urls: str) -> None:
    plane = inputs.host.seen.control_plane
    probed = urlsplit(kubeadm.component("etcd", plane.manifests["etcd"]).health_url if plane else "")
    for url in map(urlsplit, urls.split(",")):
        if (url.scheme, url.port) == (probed.scheme, probed.port) and url.hostname in (
            probed.hostname,
            "0.0.0.0",
            "::",
        ):
            return
    raise Refusal(
        f"The kubelet probes etcd at {probed.scheme}://{probed.netloc}, and would keep restarting it. Add that URL to "
        "etcd_listen_metrics_urls."
    )
