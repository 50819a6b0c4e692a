---
- name: Make a key and a request on the host
  slotwise.kube.on_node:
    step: request_certificate

- name: Sign it where the CA's key is
  slotwise.kube.on_node:
    step: sign_certificate
  delegate_to: "{{ slotwise_work.signer }}"

- name: Check and install it
  slotwise.kube.on_node:
    step: install_certificate
