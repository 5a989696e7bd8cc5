"""Finds days ahead what would fail at the start. It writes nothing."""
