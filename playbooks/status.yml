---
# Shows who holds which slot, what is paused or unfinished, the versions, and when certificates expire.
- name: Status
  # The hosts only lend their variables and credentials. Whatever the inventory or --limit, there must be one.
  hosts: &lenders >-
    {{ 'all' if ansible_limit is defined else
       groups.kube_control_plane | default(groups['kube-master']) | default(groups.all[:1])
       | default('localhost', true) }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Ask the hosts
      ansible.builtin.import_role: {name: slotwise.kube.status, tasks_from: read, rolespec_validate: false}

- name: The other hosts
  hosts: "{{ lookup('slotwise.kube.run', 'unobserved') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Ask the hosts
      ansible.builtin.import_role: {name: slotwise.kube.status, tasks_from: read, rolespec_validate: false}

- name: The cluster
  hosts: *lenders
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Show the status
      ansible.builtin.import_role: {name: slotwise.kube.status, tasks_from: show, rolespec_validate: false}
