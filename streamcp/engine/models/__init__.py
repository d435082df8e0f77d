"""What turns features into a point prediction or probabilities: our own models, and the user's."""
