"""hightide's speed in the sandbox, beside OpenTofu's. `make bench` runs it."""
