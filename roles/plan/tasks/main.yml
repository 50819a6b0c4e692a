---
- name: Load the variables of implied groups
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

- name: Observe
  slotwise.kube.observe:
    optional: "{{ slotwise_goal in ['scale', 'remove', 'rotate'] }}"
  become: true

- name: Connect
  ansible.builtin.import_role: {name: slotwise.kube.connect, rolespec_validate: false}

- name: Deal with expired certificates, or with an etcd that is full
  ansible.builtin.import_role: {name: slotwise.kube.plan, tasks_from: if_offline, rolespec_validate: false}

- name: Ask a peer, or the holder of etcd's CA
  ansible.builtin.include_tasks: observe_peers.yml
  when: lookup('slotwise.kube.run', 'others') | length > 0
  run_once: true  # noqa: run-once[task]

- name: Decide
  slotwise.kube.decide:
    goal: "{{ slotwise_goal }}"
  run_once: true  # noqa: run-once[task]

- name: Ask hosts what the plan has yet to know
  slotwise.kube.observe:
    purpose: dry_run
  loop: "{{ lookup('slotwise.kube.run', 'play', 'dry_run') }}"
  delegate_to: "{{ item }}"
  become: true
  run_once: true  # noqa: run-once[task]

- name: Decide with their answers
  slotwise.kube.decide:
    goal: "{{ slotwise_goal }}"
    after_dry_runs: true
  when: lookup('slotwise.kube.run', 'play', 'dry_run') | length > 0
  run_once: true  # noqa: run-once[task]
