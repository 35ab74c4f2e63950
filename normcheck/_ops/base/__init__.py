"""What an op declares, and all that follows from its formula."""
