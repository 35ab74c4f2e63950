"""Golden and result files, and the safe reading of any HDF5 file."""

INDEX = ".normcheck"  # the group of all that is not a case; no case's path starts with a dot
