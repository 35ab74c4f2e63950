"""Reading anybody's HDF5 file."""
