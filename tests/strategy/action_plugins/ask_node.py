"""Has the host read a file with one of the collection's own tasks, and returns that task's values."""

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReadEncryptionProviders,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._ansible.node_action import NodeAction
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.node_calls import ask


class ActionModule(NodeAction):
    ARGUMENTS = {"path": {"type": "str"}}  # noqa: RUF012

    def perform(self, args):
        return dict(ask(self.on_node, ReadEncryptionProviders(args["path"])))
