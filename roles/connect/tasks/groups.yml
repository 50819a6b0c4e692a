---
# Kubespray inventories keep most variables in group_vars/k8s_cluster, and often leave that group to be implied.
- name: Put hosts in the groups that their groups imply
  ansible.builtin.add_host:
    name: "{{ item.name }}"
    groups: "{{ item.groups }}"
  loop: "{{ lookup('slotwise.kube.run', 'undeclared') }}"
  loop_control: {label: "{{ item.name }}"}
  changed_when: false
