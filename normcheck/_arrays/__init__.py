"""Reading anybody's arrays: for `diff`, for a spec's `file:`, and under golden and result files.

Start at `nodes.py`: a file of any format is walked as the nodes that it holds. `array_files.py`
reads NumPy's formats and safetensors, and the `hdf5_` modules read HDF5. `damage.py` says why a
file cannot be read.
"""
