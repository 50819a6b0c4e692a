---
- name: Run the operator's first tasks
  ansible.builtin.include_tasks: "{{ slotwise_task_file }}"
  loop: "{{ slotwise_work.before }}"
  loop_control:
    loop_var: slotwise_task_file

- name: Do what needs no drain
  become: true
  vars:
    rolling_slots_step: applying
  block:
    - name: Check that etcd can spare this control plane
      slotwise.kube.on_node:
        step: check_control_plane

    - name: Record that the control plane is unfinished
      slotwise.kube.on_cluster:
        step: mark_before_drain

    - name: Repair the kubelet's name and kubeconfig
      slotwise.kube.on_node:
        step: repair

    - name: Renew certificates
      slotwise.kube.on_node:
        step: renew

    - name: Run kubeadm upgrade
      slotwise.kube.on_node:
        step: upgrade

- name: Cordon and drain
  slotwise.kube.drain:
  when: "'drain' in slotwise_work.steps"
  vars:
    rolling_slots_step: draining

- name: Record that the node is unfinished
  slotwise.kube.on_cluster:
    step: mark

- name: Change the drained Node
  ansible.builtin.include_tasks: relabel.yml
  when: slotwise_work.steps | intersect(['relabel', 'reregister']) | length > 0

- name: Restart
  ansible.builtin.import_tasks: restart.yml

- name: Check health
  vars:
    rolling_slots_step: verifying
  block:
    - name: Wait for the node's own pods
      slotwise.kube.on_cluster:
        step: await_pods

    - name: Pass the operator's gates
      ansible.builtin.include_tasks: gate.yml
      loop: "{{ slotwise_work.gates }}"
      loop_control:
        loop_var: slotwise_gate
        label: "{{ slotwise_gate.name }}"

    - name: Run the operator's last tasks
      ansible.builtin.include_tasks: "{{ slotwise_task_file }}"
      loop: "{{ slotwise_work.after }}"
      loop_control:
        loop_var: slotwise_task_file

    - name: Lift our cordon
      slotwise.kube.uncordon:
        daemonsets: false
        timeout: "{{ slotwise_work.timeout }}"

    - name: Record that the node is finished
      slotwise.kube.on_cluster:
        step: finish
