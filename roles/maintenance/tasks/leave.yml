---
- name: Run the handlers while the node is still empty
  ansible.builtin.meta: flush_handlers

- name: Verify and uncordon
  vars: {rolling_slots_step: verifying}
  block:
    # After a quick reboot or restart, the Node still shows the Ready of the kubelet before.
    - name: Ask when the kubelet started  # noqa: command-instead-of-module
      ansible.builtin.shell:
        cmd: >-
          systemctl is-active -- "$UNIT" &&
          date +%s --date="$(systemctl show --property=ExecMainStartTimestamp --value -- "$UNIT")"
      environment:
        UNIT: "{{ slotwise_maintenance_kubelet_service }}"
        TZ: UTC
        LC_ALL: C
      register: slotwise_maintenance_kubelet_start
      until: slotwise_maintenance_kubelet_start.rc == 0
      retries: 30
      delay: 2
      changed_when: false
      when: not ansible_check_mode

    - name: Wait for the node and lift our cordon
      slotwise.kube.uncordon:
        since: "{{ slotwise_maintenance_kubelet_start.stdout_lines[-1] | default(omit) }}"
        timeout: "{{ slotwise_maintenance_ready_timeout }}"
        daemonsets: "{{ slotwise_maintenance_wait_for_daemonsets }}"
