---
- name: Have it confirmed
  when:
    - slotwise_asks | bool
    - not lookup('slotwise.kube.run', 'slots').confirmed
  run_once: true  # noqa: run-once[task]
  block:
    - name: Ask
      ansible.builtin.pause:
        prompt: "{{ slotwise_question }}"
      register: slotwise_confirmation
      # ansible-runner, and so AWX, gives a job a terminal that nobody can type in.
      when: not lookup('ansible.builtin.env', 'AWX_ISOLATED_DATA_DIR')

    - name: Stop without a yes
      ansible.builtin.fail:
        msg: Not confirmed, so nothing was changed. With no terminal to type in, pass -e skip_confirmation=true.
      when: slotwise_confirmation.user_input | default('') | trim | lower != 'yes'
