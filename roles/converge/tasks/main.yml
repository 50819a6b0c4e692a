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

    - name: Change the node
      ansible.builtin.import_tasks: change.yml

    - name: Verify it
      ansible.builtin.import_tasks: verify.yml
      vars: {rolling_slots_step: verifying}
  always:
    - name: Free the slot
      slotwise.kube.release:
