"""Google's REST services, one per file."""
