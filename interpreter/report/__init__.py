"""What is derived from a record: its JSON files, the closing table and the page."""
