"""The built-in kernels: `--impl numpy`.

They are written apart from the reference and share neither its arithmetic nor its packing, so
that each checks the other. To add one, write a function named for the op, under `@by_rows` or
`@kernel`, in one of the files of kernels.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from normcheck._runners.numpy_kernels import backward, forward, movement  # noqa: F401
from normcheck._runners.numpy_kernels.call import KERNELS, variance_form

globals().update(KERNELS)


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    variance_form(options)
    return {"versions": {"numpy": np.__version__}, "device": "cpu"}
