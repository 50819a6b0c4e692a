---
- name: Run the operator's first tasks
  ansible.builtin.include_tasks: "{{ slotwise_task_file }}"
  loop: "{{ slotwise_work.before }}"
  loop_control: {loop_var: slotwise_task_file}

- name: Do what needs no drain
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [check, repair, before_drain, kubeadm], rolling_slots_step: applying}

- name: Cordon and drain
  slotwise.kube.drain:
  when: slotwise_work.drain
  vars: {rolling_slots_step: draining}

- name: Apply the changes and restart
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [mark, drained, apply], rolling_slots_step: applying}

- name: Reboot the host
  ansible.builtin.reboot:
    reboot_timeout: "{{ [600, slotwise_work.timeout | int] | max }}"
  when: slotwise_work.reboot
  become: true
  vars: {rolling_slots_step: rebooting}

- name: Do what needs the new kubelet
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [rebooted, restarted], rolling_slots_step: applying}
