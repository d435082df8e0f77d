"""CSV and its kin, as people really save them."""
