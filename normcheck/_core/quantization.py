# isort: off
from normcheck._core.dtypes import Quantization as Quantization
