"""Times and memory, for docs/performance.md and docs/scaling.md."""
