---
- name: Wait for a slot
  slotwise.kube.acquire:

- name: Work in the slot
  become: true
  block:
    - name: Check again
      slotwise.kube.observe:
        purpose: recheck

    - name: Undo a join that was interrupted
      ansible.builtin.import_role: {name: slotwise.kube.remove, tasks_from: leave, rolespec_validate: false}

    - name: Join
      ansible.builtin.import_tasks: main.yml
  always:
    - name: Free the slot
      slotwise.kube.release:
