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

        - name: Fail a host that has nothing to put back
          ansible.builtin.fail:
            msg: "{{ ansible_failed_result.msg }}"
  rescue:
    - name: Lift our cordon from a node that runs as before
      slotwise.kube.uncordon:
        timeout: "{{ slotwise_work.timeout }}"
      when: ansible_failed_result.restored | default(false)

    - name: Fail the host
      ansible.builtin.fail:
        msg: "{{ ansible_failed_result.msg.splitlines() | first }}"
