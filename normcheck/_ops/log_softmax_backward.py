from normcheck._ops.base.backward import backward
from normcheck._ops.log_softmax import LogSoftmax

OP = backward(LogSoftmax)
