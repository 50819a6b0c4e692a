---
- name: Fail a new host that does not answer
  slotwise.kube.on_cluster:
    step: refuse

- name: Show what would change
  slotwise.kube.on_cluster:
    step: preview

- name: Set labels and taints
  slotwise.kube.on_cluster:
    step: label

- name: Prepare the host
  become: true
  environment: "{{ slotwise_work.proxies }}"
  block:
    - name: Write package sources and the container runtime's configuration
      slotwise.kube.on_node:
        step: seed

    - name: Install what a node needs
      ansible.builtin.package:
        name: "{{ slotwise_work.packages }}"
        use: "{{ slotwise_work.package_manager }}"
        update_cache: true
      when: slotwise_work.packages | length > 0

    - name: Download binaries
      ansible.builtin.include_tasks: "{{ 'relay' if slotwise_work.download_here else 'download' }}.yml"
      when: slotwise_work.downloads | length > 0

    - name: Fetch packages and images
      slotwise.kube.on_node:
        step: stage

    - name: Issue the etcd client certificate
      ansible.builtin.include_tasks: certificate.yml
      when: "'install_certificate' in slotwise_work.steps"

    - name: Remove what an earlier run left
      slotwise.kube.on_node:
        step: tidy

    - name: Compare what the plan could not
      slotwise.kube.dry_run:
        staged: true
      when: slotwise_work.deferred and 'stage' in slotwise_work.steps
