---
# A freed slot is refilled at once, and the window is never passed.
scenario:
  test_sequence: [converge, verify]
