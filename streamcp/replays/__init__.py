"""A log to records in the order of the replay, and the results to a folder."""
