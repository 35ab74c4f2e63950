"""What an op declares, and the families of ops that share their workings."""
