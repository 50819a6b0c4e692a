---
argument_specs:
  main:
    short_description: Show slots, pauses, unfinished nodes, versions and certificate expiry
    description: Changes nothing. It skips any host that is down.
    options:
      slotwise_status_file:
        description: Also write the status as JSON to this path on the controller.
        type: str
