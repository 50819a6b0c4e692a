---
- name: Wait for a slot
  slotwise.kube.acquire:

- name: Work in the slot
  become: true
  block:
    - name: Check again
      slotwise.kube.observe:
        purpose: recheck

    - name: Check that etcd keeps its quorum
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [check]}

    - name: Cordon, drain, and wait for volumes to detach
      slotwise.kube.drain:
      when: slotwise_work.drain
      vars: {rolling_slots_step: draining}

    - name: Leave
      ansible.builtin.import_tasks: leave.yml
  always:
    - name: Free the slot
      slotwise.kube.release:
