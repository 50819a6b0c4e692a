---
# A sample inventory. Only the groups are required: a variable that is not set means "keep what runs".
# docs/variables.md lists them all.
all:
  vars:
    ansible_user: ops  # any user who may sudo
    ansible_pipelining: true  # halves the cost of each task
    kube_version: 1.34.3
    rolling_slots_window: 20%  # of kube_node, at least 1

kube_control_plane:
  hosts:
    cp1: {ansible_host: 192.0.2.11}

kube_node:
  children:
    web:
    storage:
  vars:
    kubelet_config_extra_args:  # any KubeletConfiguration key
      imageGCLowThresholdPercent: 70

web:
  hosts:
    w1: {ansible_host: 192.0.2.21}
    w2: {ansible_host: 192.0.2.22}
  vars:
    node_labels:
      node-role.kubernetes.io/web: ""

storage:
  hosts:
    w3: {ansible_host: 192.0.2.23}
  vars:
    node_taints: ["dedicated=storage:NoSchedule"]
    rolling_slots_group_limit: 1  # one at a time, whatever the window
    slotwise_gates:  # each must succeed before the host frees its slot
      - name: its services run
        command: systemctl is-active containerd kubelet
        timeout: 5m
