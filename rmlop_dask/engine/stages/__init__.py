"""The stages of a run, each one round of tasks."""
