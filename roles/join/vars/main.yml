---
slotwise_work: "{{ lookup('slotwise.kube.run', 'work') }}"
