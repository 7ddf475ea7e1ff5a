"""Jobs as plain pods in one namespace. It takes no CRD, no operator, and no right outside it."""

from .backend import Kubernetes

__all__ = ["Kubernetes"]
