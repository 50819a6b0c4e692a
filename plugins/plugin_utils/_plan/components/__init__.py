"""How a cluster's components are laid out, for the subjects and operations that read more than their own."""
