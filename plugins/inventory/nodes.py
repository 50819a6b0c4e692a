# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
name: nodes
short_description: Hosts and groups from a Kubernetes cluster's Nodes
version_added: 0.3.0
author: The slotwise.kube authors (@slotwise)
description:
  - Reads a file whose name ends in C(nodes.yml), and makes a host of each Node, under the Node's name.
  - Control planes are in C(kube_control_plane). The other Linux Nodes are in C(kube_node), and so is a control plane
    without its NoSchedule taint. Both groups are in C(k8s_cluster). A Node that an API server's C(--etcd-servers)
    names is in C(etcd).
  - C(ansible_host) is the Node's first internal address, or else its first external one, unless another source of the
    inventory sets it.
  - The variable C(k8s_node) has the Node's C(name), C(labels), C(taints), C(addresses) by type, and C(info), which is
    its C(status.nodeInfo). None of that is ever templated.
  - If the cluster cannot be read, Ansible ends with status 4. It does not go on with a part of the inventory.
options:
  plugin:
    description: The name of this plugin.
    type: str
    required: true
    choices: [slotwise.kube.nodes]
  kubeconfig:
    description:
      - Path of a kubeconfig. A relative one starts at this file's directory. The ambient one of kubectl is never used.
      - Its user has to list Nodes, and the pods of C(kube-system).
    type: str
    required: true
  context:
    description: A context of the kubeconfig. It is required if there are several.
    type: str
extends_documentation_fragment:
  - ansible.builtin.constructed
requirements:
  - urllib3 on the controller
"""

EXAMPLES = r"""
# inventory/nodes.yml
plugin: slotwise.kube.nodes
kubeconfig: ~/.kube/config
context: production
compose:
  ansible_host: k8s_node.addresses.ExternalIP
groups:
  storage: "'example.com/storage' in k8s_node.labels"
keyed_groups:
  - key: k8s_node.labels['topology.kubernetes.io/zone']
    prefix: zone
"""

from typing import Any

from ansible.plugins.inventory import BaseInventoryPlugin, Constructable

from ..plugin_utils._ansible import loading


class InventoryModule(BaseInventoryPlugin, Constructable):
    NAME = "slotwise.kube.nodes"

    def verify_file(self, path: str) -> bool:
        # A wrong name gets its error from `parse`. Ansible would only warn that the file cannot be verified.
        return path.endswith((".yml", ".yaml")) and bool(super().verify_file(path))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        loading.load_collection()
        from ..plugin_utils._ansible import nodes_inventory

        nodes_inventory.parse(self, path)
