"""Points on a fitted manifold: where they may stand, how they start, and their full rows."""
