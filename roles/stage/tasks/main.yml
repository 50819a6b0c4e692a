---
- name: Stage
  become: true
  environment: "{{ slotwise_work.proxies }}"
  block:
    - name: Prepare
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [prepare]}

    - name: Install what a node needs
      ansible.builtin.package:
        name: "{{ slotwise_work.packages }}"
        use: "{{ slotwise_work.package_manager }}"
        update_cache: true
      environment: {NEEDRESTART_MODE: l}
      when: slotwise_work.packages | length > 0

    - name: Download binaries
      ansible.builtin.include_tasks: "{{ 'relay' if slotwise_work.download_here else 'download' }}.yml"
      when: slotwise_work.downloads | length > 0

    - name: Fetch packages and images, and issue certificates
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [stage]}

    - name: Compare what the plan could not
      slotwise.kube.observe:
        purpose: staged
      when: slotwise_work.deferred
