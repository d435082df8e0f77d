"""What a replay came to: the totals and the verdict that the terminal, summary.json and the report share."""
