---
- name: Run the operator's first tasks
  ansible.builtin.include_tasks: "{{ slotwise_task_file }}"
  loop: "{{ slotwise_work.before }}"
  loop_control: {loop_var: slotwise_task_file}

- name: Do what needs no drain
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'check', 'repair', 'before_drain', 'kubeadm') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
  vars: {rolling_slots_step: applying}

- name: Cordon and drain
  slotwise.kube.drain:
  when: slotwise_work.drain
  vars: {rolling_slots_step: draining}

- name: Apply the changes and restart
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'mark', 'drained', 'apply') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
  vars: {rolling_slots_step: applying}

- name: Reboot the host
  ansible.builtin.reboot:
    reboot_timeout: "{{ [600, slotwise_work.timeout | int] | max }}"
  when: slotwise_work.reboot
  become: true
  vars: {rolling_slots_step: rebooting}

- name: Do what needs the new kubelet
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'rebooted', 'restarted') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
  vars: {rolling_slots_step: applying}
