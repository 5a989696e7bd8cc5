"""Prefect tasks, and what flows need of the Prefect server."""
