---
requires_ansible: ">=2.18.0"
action_groups:
  cluster:
    - drain
    - history
    - status
    - steer
    - uncordon
