"""Running tasks on threads or on a cluster."""
