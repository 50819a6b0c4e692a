---
- name: Load the variables of implied groups
  ansible.builtin.import_role:
    name: slotwise.kube.connect
    tasks_from: groups
    rolespec_validate: false
    allow_duplicates: true

# The snapshot comes from the quorum, or else it is the newest there is.
- name: Write the backup
  slotwise.kube.take_backup:
    step: "{{ item.step }}"
    replace: "{{ slotwise_replaces_backup | default(true) }}"
  loop: "{{ lookup('slotwise.kube.run', 'backup_steps') }}"
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
  run_once: true  # noqa: run-once[task]
