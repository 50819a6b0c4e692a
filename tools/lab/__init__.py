"""A real Kubernetes cluster in Linux namespaces; see docs/lab.md."""

from .lab import Lab
from .shape import Shape
from .shell import LabError, wait_for

__all__ = ["Lab", "LabError", "Shape", "wait_for"]
