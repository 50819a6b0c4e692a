---
argument_specs:
  main:
    short_description: Take a node out of service and put it back
    description: Use the entry points C(enter) and C(leave). This one only fails, and says so.
    options: {}

  enter:
    short_description: Cordon and drain the host's node
    description:
      - Import it with C(import_role), in a play under the strategy C(slotwise.kube.rolling_slots), before the work.
      - The C(drain_*) and C(upgrade_node_*) variables have Kubespray's names.
    options:
      rolling_slots_kubeconfig:
        description: Path of the cluster's kubeconfig on the controller.
        type: str
        required: true
      drain_nodes:
        description: If false, the node is neither cordoned nor drained. True if not set.
        type: raw
      drain_timeout:
        description: Time for one attempt, such as V(360s) or V(10m); V(0) is no limit. 360s if not set.
        type: raw
      drain_retries:
        description: Further attempts. 3 if not set.
        type: raw
      drain_retry_delay_seconds:
        description: Pause between attempts. 10 if not set.
        type: raw
      drain_grace_period:
        description: Seconds that a pod gets to stop. If not set or V(-1), each pod has its own.
        type: raw
      drain_pod_selector:
        description: Move only the pods that match this label selector.
        type: raw
      drain_fallback_enabled:
        description:
          - Delete the pods that eviction could not move, in spite of PodDisruptionBudgets. False if not set.
          - C(drain_fallback_timeout), C(drain_fallback_retries) (0), C(drain_fallback_retry_delay_seconds) and
            C(drain_fallback_grace_period) do for deletion what the C(drain_*) variables do for eviction.
        type: raw
      upgrade_node_fail_if_drain_fails:
        description: If false, a failed drain is a warning and the work goes ahead. True if not set.
        type: raw
      upgrade_node_uncordon_after_drain_failure:
        description: Lift our cordon when the drain fails. True if not set.
        type: raw
      slotwise_drain_force:
        description:
          - Consent to evict pods that have no controller, and so will not come back, or that ask not to be evicted.
          - V(true), or workloads and pods as C(namespace/name) with wildcards. False if not set, unlike in Kubespray.
          - Set it for the play or in the inventory, where the strategy sees it too.
        type: raw
      slotwise_drain_delete_emptydir_data:
        description:
          - Consent to evict pods that have an emptyDir volume on disk, whose data is then lost.
          - It takes the same values as O(slotwise_drain_force). False if not set, unlike in Kubespray.
          - A local PersistentVolume outlasts a drain, so only the playbook remove_node asks for
            C(slotwise_remove_local_volumes).
        type: raw
      slotwise_waive_checks:
        description:
          - With V(webhooks), drain although a webhook would reject the evicted pods' replacements.
          - With V(pods-recreated), also go on if evicted pods are not created again.
        type: raw
      slotwise_drain_dynamic_budgets:
        description:
          - PodDisruptionBudgets that open once their operator sees the cordon, as C(namespace/name) with wildcards.
          - They do not keep a node from being admitted and cordoned. Eviction still honours them.
        type: raw
      slotwise_drain_surge:
        description:
          - V(true), or Deployments as C(namespace/name), whose new pod is started before the old one is evicted.
          - It needs the permissions in C(rbac/surge.yml). Off if not set.
        type: raw
      slotwise_drain_surge_ahead:
        description: The limit on extra pods for surges that start before their node has a slot. 10 if not set.
        type: raw
      slotwise_drain_detach_timeout:
        description: How long to wait for the moved pods' volumes to detach, before a warning. 2m if not set.
        type: raw

  leave:
    short_description: Verify the host's node and lift our cordon
    description:
      - Runs pending handlers, then waits for the running kubelet to report Ready, and for the node's DaemonSet pods.
      - A node that fails this stays cordoned, and keeps its slot.
    options:
      slotwise_maintenance_ready_timeout:
        description: How long to wait for the node and its DaemonSet pods.
        type: raw
        default: 10m
      slotwise_maintenance_wait_for_daemonsets:
        description: Wait for the DaemonSet pods that were Ready before the drain.
        type: bool
        default: true
      slotwise_maintenance_kubelet_service:
        description: The systemd unit that runs the kubelet.
        type: str
        default: kubelet
