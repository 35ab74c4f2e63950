"""Files: safe reading of any HDF5, golden and result files, and atomic writes."""
