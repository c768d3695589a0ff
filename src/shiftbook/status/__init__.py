"""`status`: which zone is unhealthy, whether it is safe to leave, and which shifts and holds exist."""
