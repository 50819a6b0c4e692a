---
- name: Wait for a slot
  slotwise.kube.acquire:

- name: Work in the slot
  become: true
  block:
    - name: Check again
      slotwise.kube.observe:
        purpose: recheck

    - name: Undo a join that was cut off
      ansible.builtin.import_role:
        name: slotwise.kube.remove
        tasks_from: leave
        rolespec_validate: false

    - name: Share the cluster's certificates
      slotwise.kube.on_node:
        step: share
      delegate_to: "{{ slotwise_work.control_plane }}"

    - name: Join
      ansible.builtin.import_tasks: main.yml
  always:
    - name: Free the slot
      slotwise.kube.release:
