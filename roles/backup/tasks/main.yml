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

    - name: Check that a backup can work
      slotwise.kube.take_backup:
        step: plan
        replace: "{{ slotwise_replaces_backup | default(true) }}"

    - name: Write the backup, with a snapshot from the quorum, or else with the newest there is
      slotwise.kube.take_backup:
        step: "{{ item[0] }}"
        replace: "{{ slotwise_replaces_backup | default(true) }}"
      loop: >-
        {{ ['snapshot', 'snapshot_without_quorum'] | product(lookup('slotwise.kube.run', 'control_planes_and_etcd')) }}
      loop_control: {label: "{{ item[1] }}"}
      delegate_to: "{{ item[1] }}"

    - name: See that there is a good backup
      slotwise.kube.take_backup:
        step: end
