"""What users are shown: a run's summary, a cluster's status and a window's ledger."""
