---
slotwise_maintenance_ready_timeout: 10m
slotwise_maintenance_wait_for_daemonsets: true
slotwise_maintenance_kubelet_service: kubelet

# With import_role, the whole play sees these: the strategy admits by the PodDisruptionBudgets, and the tasks between
# enter and leave show as "applying".
rolling_slots_drains: true
rolling_slots_step: applying
