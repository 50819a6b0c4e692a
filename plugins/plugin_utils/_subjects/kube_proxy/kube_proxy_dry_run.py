"""Whether a release of kube-proxy accepts the file that it is to have. It exits on a feature gate that it has lost."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils._node.dry_run import DryRun
from ..._common import Version, yaml_text
from ..._plan import Draft, Host, dry_runs
from ..._plan.components.kubelet_settings import flatten
from ..._plan.findings import Check
from ..._plan.owned_values import Convergence
from . import kube_proxy_settings
from .kube_proxy_template import CONFIG, NAME

_EDIT = "`kubectl -n kube-system edit configmap kube-proxy`"


def try_config(
    host: Host, config: Mapping[str, Any], settings: Convergence, image: str, draft: Draft, *, runs: bool
) -> None:
    """`runs` says that kube-proxy has that image already."""
    version = Version.of_image(image)
    if version is None:
        return
    if runs or host.kubelet.version == str(version):
        # Staging brings this host nothing more, so there is no later moment to ask.
        host = replace(host, staged=True)
    text = kube_proxy_settings.edited(yaml_text.dump(config), settings.changes)
    command = [f"--config={CONFIG}", "--write-config-to=/dev/null"]
    dry_run = DryRun(NAME, str(version), [command], {CONFIG: text}, image=image if host.staged else "")
    outputs = dry_runs.ask(host, draft, dry_run, f"whether kube-proxy {version} accepts its settings", required=False)
    if outputs and outputs[0].status:
        complaint = outputs[0].complaint
        problem = f"kube-proxy {version} would not start with the settings that it is to have: {complaint}."
        draft.refuse(Check.FLAGS, f"{problem} {_way_out(complaint, text, settings)}", of_cluster=True)


def _way_out(complaint: str, text: str, settings: Convergence) -> str:
    words = re.findall(r"\w+", complaint)
    key = next((key for key in flatten(yaml_text.load(text)) if key[0] == "featureGates" and key[-1] in words), None)
    if key is None:
        return f"Correct that setting's kube_proxy_* variable, or, if it has none, the file, with {_EDIT}."
    variables = f"Take {key[-1]} out of kube_proxy_feature_gates and kube_feature_gates"
    entry = settings.after.entries.get(key)
    if entry and entry.before is None:
        return f"{variables}."
    return (
        f"{variables}, if it is there. Also delete its line under featureGates with {_EDIT}: a run removes only the "
        "gates that slotwise.kube has set."
    )
