# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  kubeconfig:
    description:
      - Path of a kubeconfig on the controller. The ambient one of kubectl is never used.
      - Defaults to the variable C(rolling_slots_kubeconfig), with C(rolling_slots_api_servers) to fail over to.
    type: str
  context:
    description:
      - A context of the kubeconfig. Defaults to its current context.
      - Unless O(kubeconfig) is given, C(rolling_slots_context) comes before that.
    type: str
requirements:
  - urllib3 on the controller
notes:
  - This runs on the controller, and makes no connection to the host.
"""

    NODE = r"""
options:
  node:
    description:
      - Name of the Node, in any letter case. Defaults to C(rolling_slots_node_name).
      - With neither, the Node is found by C(kube_override_hostname) or the host's name, by its addresses, or by its
        short name. The task fails if these point to different Nodes.
    type: str
"""

    NAMESPACE = r"""
options:
  namespace:
    description: Where the Leases are. Defaults to C(rolling_slots_namespace), then to V(kube-system).
    type: str
"""
