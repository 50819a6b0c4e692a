"""The last checks of a host."""
