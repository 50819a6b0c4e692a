---
# What our plays tell the strategy. Each value starts from the operator's own, which the role plan has read.
slotwise_slots: "{{ lookup('slotwise.kube.run', 'slots') }}"
rolling_slots_kubeconfig: "{{ slotwise_slots.kubeconfig }}"
rolling_slots_api_servers: "{{ slotwise_slots.api_servers }}"
rolling_slots_canary: "{{ slotwise_slots.canary }}"
rolling_slots_order: "{{ slotwise_slots.order }}"
rolling_slots_window_of: "{{ slotwise_slots.window_of }}"
rolling_slots_limits: "{{ slotwise_slots.limits }}"
# Apart from those, which `-e rolling_slots_limits=...` would replace.
slotwise_one_at_a_time: "{{ slotwise_slots.one_at_a_time }}"
slotwise_trials: "{{ lookup('slotwise.kube.run', 'work').trials }}"
rolling_slots_node_name: "{{ lookup('slotwise.kube.run', 'work').node }}"
rolling_slots_drains: "{{ lookup('slotwise.kube.run', 'work').drain }}"
