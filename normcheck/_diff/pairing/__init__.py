"""Which tensor of one file is compared with which of the other."""
