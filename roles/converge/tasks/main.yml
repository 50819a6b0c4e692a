---
# Under rolling_slots the host has its slot already, and acquire and release do nothing.
- name: Wait for a slot
  slotwise.kube.acquire:

- name: Work in the slot
  block:
    - name: Check again, as another run may have done the work
      slotwise.kube.observe:
        purpose: recheck
      become: true

    - name: Set a taint whose pods have left meanwhile
      slotwise.kube.on_cluster:
        step: label

    - name: Change the node
      ansible.builtin.include_tasks: change.yml
      when: slotwise_work.slot

    - name: Remove what was staged in vain
      slotwise.kube.on_node:
        step: tidy
      become: true
  always:
    - name: Free the slot
      slotwise.kube.release:
