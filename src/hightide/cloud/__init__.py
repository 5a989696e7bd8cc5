"""Access to Google, Kubernetes and Helm; the lock and the record."""
