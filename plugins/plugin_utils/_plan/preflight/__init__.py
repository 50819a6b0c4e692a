"""The checks before an upgrade."""
