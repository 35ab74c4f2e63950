# isort: off
from normcheck._arrays.array_files import HDF5_SUFFIXES as HDF5_SUFFIXES
from normcheck._arrays.array_files import arrays_in as arrays_in
# isort: on
