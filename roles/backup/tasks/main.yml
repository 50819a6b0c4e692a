---
- name: Load the variables of implied groups
  ansible.builtin.import_role:
    name: slotwise.kube.connect
    tasks_from: groups
    rolespec_validate: false
    allow_duplicates: true

- name: Back up
  become: true
  run_once: true  # noqa: run-once[task]
  block:
    - name: Check the input
      slotwise.kube.take_backup:
        step: begin

    - name: Read the files of the control planes and etcd members
      slotwise.kube.take_backup:
        step: files
      loop: "{{ lookup('slotwise.kube.run', 'control_planes_and_etcd') }}"
      delegate_to: "{{ item }}"

    - name: Write the backup, with a snapshot from the first that can give one
      slotwise.kube.take_backup:
        step: snapshot
        replace: "{{ slotwise_replaces_backup | default(true) }}"
      loop: "{{ lookup('slotwise.kube.run', 'control_planes_and_etcd') }}"
      delegate_to: "{{ item }}"

    - name: See that there is a backup
      slotwise.kube.take_backup:
        step: end
