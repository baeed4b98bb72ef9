"""The two studies, and the templates that a new study starts from."""
