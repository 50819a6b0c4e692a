---
- name: Join
  vars:
    rolling_slots_step: joining
  become: true
  block:
    - name: Create a short-lived token
      slotwise.kube.on_cluster:
        step: create_token

    - name: Install the kubelet and run kubeadm join
      slotwise.kube.on_node:
        step: join
      # An unreachable host would skip `always`, and leave the token.
      ignore_unreachable: true
      register: slotwise_joining

    - name: Fail a host that was lost meanwhile
      ansible.builtin.fail:
        msg: "{{ slotwise_joining.msg }} Run scale again when it is back."
      when: slotwise_joining is unreachable
  always:
    - name: Delete the token
      slotwise.kube.on_cluster:
        step: delete_token

- name: Verify
  vars:
    rolling_slots_step: verifying
  block:
    - name: Set labels and taints
      slotwise.kube.on_cluster:
        step: adopt

    - name: Wait for Ready
      slotwise.kube.on_cluster:
        step: verify

    - name: Wait for the control plane's pods
      slotwise.kube.on_cluster:
        step: await_pods

    - name: Record that the control plane is finished
      slotwise.kube.on_cluster:
        step: finish

    - name: Record that the join is complete
      slotwise.kube.on_cluster:
        step: record_join
