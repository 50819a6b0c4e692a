---
- name: Load the variables of implied groups
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

- name: Read the hosts' certificates, and whether they need a reboot
  slotwise.kube.observe:
    purpose: status
  become: true
  when: group_names | intersect(['kube_control_plane', 'kube_node', 'etcd', 'kube-master', 'kube-node']) | length > 0
