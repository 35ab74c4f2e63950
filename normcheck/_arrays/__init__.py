"""Reading the arrays in other programs' files, for `diff` and for a spec's `file:`.

`sources` opens a file of any format as the `nodes` that it holds. `array_files` reads NumPy's
formats and safetensors. The `hdf5_` modules read HDF5, within a `crash_guard`.
"""
