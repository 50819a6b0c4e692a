---
# Shows what was changed on which node, when and by whom. `-e node=w1` narrows it.
- name: History
  # The hosts only lend their variables and credentials. Whatever the inventory or --limit, there must be one.
  hosts: >-
    {{ 'all' if ansible_limit is defined else
       groups.kube_control_plane | default(groups['kube-master']) | default(groups.all[:1])
       | default('localhost', true) }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Load the variables of implied groups
      ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

    - name: Connect
      ansible.builtin.import_role: {name: slotwise.kube.connect, rolespec_validate: false}

    - name: Show the history
      slotwise.kube.history:
        node: "{{ node | default(omit) }}"
        file: "{{ slotwise_history_file | default(omit) }}"
      run_once: true  # noqa: run-once[task]
