"""Reading the arrays in anybody's files: HDF5, .npy, .npz, safetensors and raw bytes."""
