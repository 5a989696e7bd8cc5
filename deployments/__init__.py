"""Prefect deployments: their forms, their registration, and the scheduled runs and automations of a window."""
