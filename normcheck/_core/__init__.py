"""What every other package builds on. Nothing here knows an op.

Start at `case.py`, which describes one call of a kernel in the terms of `dtypes.py` and
`layouts.py`. Tensors are read in the boxes of `boxes.py`, and `compare.py` holds elements against
their allowed errors. Every file that a command writes goes through `output_files.py`.
"""
