"""What turns a key's features into a region, and learns from its labels."""
