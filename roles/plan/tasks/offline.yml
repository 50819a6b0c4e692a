---
- name: Decide from the hosts alone
  slotwise.kube.decide:
    goal: "{{ slotwise_goal }}"
    offline: true
  run_once: true  # noqa: run-once[task]

- name: Repair what keeps the API from working
  when: slotwise_goal in ['upgrade', 'rotate'] and not ansible_check_mode
  become: true
  block:
    - name: Keep other runs away
      ansible.builtin.import_tasks: lock.yml

    - name: Repair and start
      ansible.builtin.import_tasks: start_control_plane.yml

    - name: Wait for the Nodes
      ansible.builtin.import_tasks: phases.yml
      vars: {slotwise_phases: [finish]}

    - name: Read the cluster
      slotwise.kube.connect:
        goal: "{{ slotwise_goal }}"
      run_once: true  # noqa: run-once[task]
  always:
    - name: Let other runs in
      ansible.builtin.import_tasks: unlock.yml
