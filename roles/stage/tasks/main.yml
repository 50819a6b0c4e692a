---
- name: Stage
  become: true
  environment: "{{ slotwise_work.proxies }}"
  block:
    - name: Prepare
      slotwise.kube.run_steps:
        steps: "{{ item.steps }}"
      loop: "{{ lookup('slotwise.kube.run', 'phases', 'prepare') }}"
      loop_control: {label: "{{ item.label }}"}
      delegate_to: "{{ item.host | default(omit) }}"

    - name: Install what a node needs
      ansible.builtin.package:
        name: "{{ slotwise_work.packages }}"
        use: "{{ slotwise_work.package_manager }}"
        update_cache: true
      when: slotwise_work.packages | length > 0

    - name: Download binaries
      ansible.builtin.include_tasks: "{{ 'relay' if slotwise_work.download_here else 'download' }}.yml"
      when: slotwise_work.downloads | length > 0

    - name: Fetch packages and images, and issue certificates
      slotwise.kube.run_steps:
        steps: "{{ item.steps }}"
      loop: "{{ lookup('slotwise.kube.run', 'phases', 'stage') }}"
      loop_control: {label: "{{ item.label }}"}
      delegate_to: "{{ item.host | default(omit) }}"

    - name: Compare what the plan could not
      slotwise.kube.dry_run:
        staged: true
      when: slotwise_work.deferred
