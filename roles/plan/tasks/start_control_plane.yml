---
# Under the hosts' lock. Each task has ended on all hosts before the next begins on any.
- name: Look again
  slotwise.kube.observe:
    optional: true
  any_errors_fatal: true

- name: Decide what to renew and to start
  slotwise.kube.recover:
    step: plan_again
  run_once: true  # noqa: run-once[task]

- name: Make room in an etcd that is full
  ansible.builtin.import_tasks: phases.yml
  vars: {slotwise_phases: [prepare]}
  any_errors_fatal: true

- name: Sign the certificates of etcd and the kubelets
  ansible.builtin.import_tasks: phases.yml
  vars: {slotwise_phases: [repair]}

- name: Renew the others, and start the services
  ansible.builtin.import_tasks: phases.yml
  vars: {slotwise_phases: [restarted]}

- name: Have the restored etcd take writes
  slotwise.kube.recover:
    step: open_etcd
  when: slotwise_goal == 'restore'

- name: Wait for the control plane
  ansible.builtin.import_tasks: phases.yml
  vars: {slotwise_phases: [verify]}

- name: Look at the result
  slotwise.kube.observe:
    optional: true

- name: Reach the API
  slotwise.kube.connect:
  run_once: true  # noqa: run-once[task]
