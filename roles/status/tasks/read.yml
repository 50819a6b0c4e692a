---
- name: Load the variables of implied groups
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

- name: Read the hosts' certificates
  slotwise.kube.observe:
    purpose: status
  become: true
  when: "'kube_control_plane' in group_names or kubelet_rotate_server_certificates | default(false) | bool"
