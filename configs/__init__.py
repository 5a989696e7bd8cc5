"""Ready-to-run configurations and their JSON Schema."""
