"""From the input topics to the ordered log."""
