"""What a record holds: its fields, their roles, and what each value means. Files and topics share this."""
