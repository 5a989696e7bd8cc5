"""What to create, change and delete, as data. Nothing here writes to the cloud."""
