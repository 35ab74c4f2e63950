# Arm NN's batch_to_space_nd tests. The op only moves data, so equal bits are demanded.
op: batch_to_space_nd
layout: NHWC
dtype: float32
attrs: {block_shape: [2, 2], crops: [[0, 0], [0, 0]]}
cases:
  # Upstream's four vectors.
  - name: nhwc_1
    shape: [4, 2, 2, 1]
    inputs: {x: {values: [1, 3, 9, 11, 2, 4, 10, 12, 5, 7, 13, 15, 6, 8, 14, 16]}}
    expected: {y: {values: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]}}
  - name: nhwc_2
    shape: [4, 1, 1, 1]
    inputs: {x: {values: [1, 2, 3, 4]}}
    expected: {y: {values: [1, 2, 3, 4]}}
  - name: nhwc_3
    shape: [4, 1, 1, 3]
    inputs: {x: {values: &twelve [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}}
    expected: {y: {values: *twelve}}
  - name: nchw_1
    layout: NCHW
    shape: [4, 3, 1, 1]
    inputs: {x: {values: *twelve}}
    expected: {y: {values: [1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12]}}

  # Ours. Those four never crop, their blocks are square, their output batch is 1, and none uses
  # the scale and offset that upstream's test function takes.
  - name: output_batch_2
    shape: [8, 1, 1, 1]
    inputs: {x: {values: [1, 2, 3, 4, 5, 6, 7, 8]}}
    expected: {y: {values: [1, 3, 5, 7, 2, 4, 6, 8]}}
  - name: crop_left
    shape: [4, 1, 2, 1]
    attrs: {crops: [[0, 0], [1, 0]]}
    inputs: {x: {values: [1, 3, 2, 4, 5, 7, 6, 8]}}
    expected: {y: {values: [2, 3, 4, 6, 7, 8]}}
  - name: uneven_blocks
    shape: [12, 3, 4, 5]
    matrix:
      layout: [NHWC, NCHW]
      block_shape: [[2, 3], [3, 1]]
      crops: [[[0, 0], [0, 0]], [[0, 1], [2, 0]], [[3, 1], [0, 2]]]
  - name: quantized
    dtype: uint8
    quantization: {x: {scale: 0.5, zero_point: 3}}
    shape: [8, 2, 3, 5]
    matrix:
      layout: [NHWC, NCHW]
      crops: [[[0, 0], [0, 0]], [[1, 0], [0, 2]]]
