---
# One round of a run, as `slotwise_round` describes it. It is not for running by itself.
- name: "{{ slotwise_round.title }}"
  hosts: "{{ lookup('slotwise.kube.run', slotwise_round.view | default('play'), slotwise_round.hosts | default('')) }}"
  gather_facts: false
  strategy: >-
    {{ slotwise_slots.strategy if slotwise_round.slots | default(true) else lookup('config', 'DEFAULT_STRATEGY') }}
  serial: "{{ slotwise_round.serial | default(0) }}"
  vars_files: [vars/slots.yml]
  tasks:
    - name: Run the phases
      ansible.builtin.import_role:
        name: "slotwise.kube.{{ slotwise_round.role | default('converge') }}"
        tasks_from: "{{ slotwise_round.tasks | default('main') }}"
        rolespec_validate: false
