"""What an alert says has changed."""
