---
- name: Have the removal confirmed
  when:
    - lookup('slotwise.kube.run', 'play', 'removals') | length > 0
    - not lookup('slotwise.kube.run', 'slots').confirmed
  run_once: true  # noqa: run-once[task]
  block:
    - name: Ask
      ansible.builtin.pause:
        prompt: "Type yes to remove {{ lookup('slotwise.kube.run', 'play', 'removals') | join(', ') }} from the cluster"
      register: slotwise_confirmation

    - name: Stop without a yes
      ansible.builtin.fail:
        msg: Not confirmed, so nothing was changed. With no terminal to type in, pass -e skip_confirmation=true.
      when: slotwise_confirmation.user_input | default('') | trim | lower != 'yes'
