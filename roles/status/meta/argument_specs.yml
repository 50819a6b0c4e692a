---
argument_specs:
  main:
    short_description: Show slots, pauses, unfinished nodes, versions and certificate expiry
    description: >-
      Changes nothing. It contacts only the control-plane hosts and those with kubelet_rotate_server_certificates,
      and skips any that is down.
    options:
      slotwise_status_file:
        description: Also write the status as JSON to this path on the controller.
        type: str
