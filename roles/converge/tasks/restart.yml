---
- name: Apply, and go back if the kubelet does not come up
  become: true
  vars:
    rolling_slots_step: applying
  block:
    - name: Apply the changes and restart
      slotwise.kube.on_node:
        step: apply

    - name: Reboot
      ansible.builtin.include_tasks: reboot.yml
      when: "'settle' in slotwise_work.steps"

    - name: Restart the local balancer
      slotwise.kube.on_node:
        step: rebalance

    - name: Verify
      vars:
        rolling_slots_step: verifying
      block:
        - name: Wait for the control plane's components and etcd
          slotwise.kube.on_node:
            step: await_control_plane

        - name: Wait for a fresh Ready, with the wanted version and settings
          slotwise.kube.on_cluster:
            step: verify
      rescue:
        - name: Put the previous kubelet back
          slotwise.kube.on_node:
            step: roll_back
          when: ansible_failed_result.kubelet_at_fault | default(false)

        - name: Fail a host that no rollback would help
          ansible.builtin.fail:
            msg: "{{ ansible_failed_result.msg }}"
  rescue:
    - name: See whether the rollback has helped
      slotwise.kube.on_cluster:
        step: confirm_rollback
      when: ansible_failed_result.rolled_back | default(false)

    - name: Fail the host
      ansible.builtin.fail:
        msg: "{{ ansible_failed_result.msg.splitlines() | first }}"
