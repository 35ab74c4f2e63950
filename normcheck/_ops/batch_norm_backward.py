from normcheck._ops.base.backward import backward
from normcheck._ops.batch_norm_train import BatchNormTrain

OP = backward(BatchNormTrain, name="batch_norm_backward")
