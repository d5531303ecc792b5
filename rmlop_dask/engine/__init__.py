"""Chunks, halos and tasks: the only layer that schedules work."""
