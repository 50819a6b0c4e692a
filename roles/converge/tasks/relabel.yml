---
- name: Copy the Node
  slotwise.kube.on_cluster:
    step: copy_node

- name: Keep the copy on the host, in case this run is cut off
  slotwise.kube.on_node:
    step: save_node
  become: true

- name: Register the Node anew
  slotwise.kube.on_cluster:
    step: reregister

- name: Set labels and taints
  slotwise.kube.on_cluster:
    step: relabel
