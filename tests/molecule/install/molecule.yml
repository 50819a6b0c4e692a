---
# The collection works as users install it, from a tarball or a git URL, far from the checkout.
scenario:
  test_sequence: [prepare, converge, verify]
