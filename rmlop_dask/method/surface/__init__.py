"""From noisy rows to the manifold that they sample."""
