"""A real Kubernetes control plane with virtual nodes."""
