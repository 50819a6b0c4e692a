---
argument_specs:
  main:
    short_description: Run rolling_slots_gates, and let the canary soak
    description: It is internal. The strategy adds it after a host's last task.
    options: {}
