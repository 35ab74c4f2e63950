# ResNet-50 at a batch of 8: the stem, a middle stage and the last.
layout: NCHW
inputs: {x: {normal: [0.5, 2]}}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC8HW8]
cases:
  - name: inference
    op: batch_norm
    attrs: {activation: relu}
    matrix: {shape: [[8, 64, 112, 112], [8, 512, 28, 28], [8, 2048, 7, 7]]}
  - name: bare_inference
    op: batch_norm
    shape: [8, 256, 56, 56]
    inputs: {gamma: null, beta: null}
  - name: training
    op: batch_norm_train
    matrix: {shape: [[8, 64, 112, 112], [8, 2048, 7, 7]], layout: [NCHW, NHWC]}
  - name: backward
    op: batch_norm_backward
    inputs: {dy: {normal: [0.1, 1]}}
    matrix: {shape: [[8, 512, 28, 28], [8, 2048, 7, 7]], layout: [NCHW, NHWC]}
  # AlexNet's first layer, and a dilated convolution of DeepLab's ResNet backbone.
  - {name: alexnet, op: lrn, shape: [8, 96, 55, 55], attrs: {size: 5, bias: 2}, inputs: {x: {normal: [0, 100]}}}
  - name: to_batch
    op: space_to_batch_nd
    shape: [2, 256, 65, 65]
    attrs: {block_shape: [2, 2], paddings: [[2, 3], [2, 3]]}
  - name: to_space
    op: batch_to_space_nd
    shape: [8, 256, 33, 33]
    attrs: {block_shape: [2, 2], crops: [[0, 1], [0, 1]]}
