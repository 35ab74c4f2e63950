"""Pictures of errors, for the terminal and for a page."""
