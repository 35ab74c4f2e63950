from normcheck._ops.base.backward import backward
from normcheck._ops.softmax import Softmax

OP = backward(Softmax)
