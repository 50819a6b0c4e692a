---
# A minor upgrade keeps the budget and an operator's cordon, and a second run does nothing.
scenario:
  test_sequence:
    - prepare
    - converge
    - verify
    - side_effect
    - verify untouched.yml
    - cleanup
