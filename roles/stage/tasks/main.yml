---
# The proxies travel in our modules' requests. The keyword `environment` would put their passwords on a command line.
- name: Stage
  become: true
  block:
    - name: Prepare
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [prepare]}

    - name: Install packages and download binaries
      slotwise.kube.fetch:
      when: slotwise_work.fetches

    - name: Copy the controller's downloads to the host
      ansible.builtin.copy:
        src: "{{ item.cache | expanduser }}"
        dest: "{{ item.dest }}"
        owner: root
        mode: "0755"
      loop: "{{ slotwise_work.copies }}"
      loop_control: {label: "{{ item.cache | basename }}"}
      diff: false

    - name: Fetch packages and images, and issue certificates
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [stage]}

    - name: Compare what the plan could not
      slotwise.kube.observe:
        purpose: staged
      when: slotwise_work.deferred
