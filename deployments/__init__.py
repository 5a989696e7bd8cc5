"""Prefect deployments, window scheduling and the local server."""
