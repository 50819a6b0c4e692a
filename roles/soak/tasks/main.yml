---
- name: Record that the host has yet to pass
  slotwise.kube.soak:
    step: begin
  register: slotwise_after_uncordon

- name: Pass the gates that follow the uncordon
  ansible.builtin.import_tasks: gates.yml

- name: Let the canary soak
  when: slotwise_after_uncordon.soaks
  block:
    - name: Watch it serve
      slotwise.kube.soak:
        step: watch
      timeout: 0
      vars: {rolling_slots_step: soaking}

    - name: Pass the gates again
      ansible.builtin.import_tasks: gates.yml

- name: Record that the host has passed
  slotwise.kube.soak:
    step: end
