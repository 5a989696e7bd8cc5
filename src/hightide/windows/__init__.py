"""Capacity windows: their bookings, their capacity and the health of their slices."""
