---
argument_specs:
  main:
    short_description: Show slots, pauses, unfinished nodes, versions and certificate expiry
    description: Changes nothing. Of the hosts it contacts only the control plane, and does without one that is down.
    options:
      slotwise_status_file:
        description: Also write the status as JSON to this path on the controller.
        type: str
