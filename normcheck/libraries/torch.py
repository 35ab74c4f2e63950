"""For kernels that are written in torch."""

from normcheck._runners.libraries.autograd import backward_of

__all__ = ["backward_of"]
