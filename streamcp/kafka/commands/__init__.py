"""What the commands other than `run` do on a cluster."""
