"""Users' jobs: opening a slice to them, and following a Batch job."""
