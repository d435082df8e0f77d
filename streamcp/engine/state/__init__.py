"""The stored form of state."""
