"""Stand-ins for the JobSet and Kueue controllers, written from their observed behaviour."""
