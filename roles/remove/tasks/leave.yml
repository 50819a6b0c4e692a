---
- name: Leave the cluster
  vars:
    rolling_slots_step: removing
  block:
    - name: Remove the etcd member
      slotwise.kube.on_node:
        step: leave_etcd
      delegate_to: "{{ slotwise_work.control_plane }}"

    - name: Reset the host
      slotwise.kube.on_node:
        step: reset

    - name: Delete the Node
      slotwise.kube.on_cluster:
        step: delete_node
