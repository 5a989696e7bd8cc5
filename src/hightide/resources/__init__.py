"""One kind of resource per file, their graph and the reconcile loop."""
