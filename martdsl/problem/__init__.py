"""What every method sees of a problem: its geometry, its conditions and its quantities."""
