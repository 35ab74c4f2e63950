"""Golden and result files, and the safe reading of any HDF5 file."""
