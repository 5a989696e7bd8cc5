"""Preflight and validation."""
