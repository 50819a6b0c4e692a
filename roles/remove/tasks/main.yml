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
      slotwise.kube.on_node:
        step: check_quorum
      delegate_to: "{{ slotwise_work.control_plane }}"

    - name: Cordon, drain, and wait for volumes to detach
      slotwise.kube.drain:
      when: "'drain' in slotwise_work.steps"
      vars:
        rolling_slots_step: draining

    - name: Leave
      ansible.builtin.import_tasks: leave.yml
  always:
    - name: Free the slot
      slotwise.kube.release:
