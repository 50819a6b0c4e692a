"""An edit of the ClusterConfiguration in the ConfigMap kubeadm-config."""

from typing import Any

from ....module_utils._node.subjects.control_plane.kubeadm_config import KUBEADM_CONFIG
from ..._common import yaml_text
from ..._kube import records
from ..._kube.system_objects import document_in
from .. import Api, ApiTask, Result
from ..owned_values import OwnedValues


class EditKubeadmConfig(ApiTask):
    """Makes the patch from the ConfigMap as it is by then. The host writes that patch in the next step."""

    owned: OwnedValues | None  # None leaves the record as it is.

    def edited(self, config: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, api: Api) -> Result:
        stored = api.client.get(KUBEADM_CONFIG)
        annotations = records.annotations({records.OWNED: self.owned.record()} if self.owned else {})
        config = self.edited(document_in(stored, "ClusterConfiguration"))
        patch = {
            "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"], "annotations": annotations},
            "data": {"ClusterConfiguration": yaml_text.dump(config)},
        }
        return Result(changed=False, values={"config_patch": patch})
