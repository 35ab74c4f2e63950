# All sizes differ, and so do a block's sides, so that no two axes can stand in for each other.
op: batch_to_space_nd
layout: NCHW
shape: [24, 3, 5, 7]
attrs: {block_shape: [2, 3]}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
cases:
  - name: blocks
    matrix: {block_shape: [[1, 1], [2, 2], [2, 3], [3, 2], [1, 4], [3]], C: [1, 3, 8, 19]}
  - name: single_image
    shape: [6, 3, 4, 5]
  - name: crops
    matrix:
      crops: [[[0, 1], [2, 0]], [[1, 0], [0, 0]], [[0, 0], [0, 2]], [[3, 1], [4, 5]], [[1, 1], [1, 1]]]
      C: [3, 8]
  # Moving a value must keep its bits.
  - name: special_values
    inputs: {x: {choice: [nan, inf, -inf, -0.0, 0, 1, -65504, 6.2e-5]}}
  - name: size_limits
    matrix: {shape: [[65544, 1, 1, 1], [6, 1, 105, 107]], layout: [NCHW, NHWC]}
  - name: zero_point
    attrs: {crops: [[0, 1], [2, 0]]}
    quantization: {x: {scale: 0.5, zero_point: 7}}
    matrix: {dtype: [int8, uint8], C: [1, 3, 8, 19]}
  - name: rank_3
    layout: NCW
    shape: [6, 5, 7]
    attrs: {block_shape: [3]}
    matrix: {layout: [NCW, NWC], crops: [[[0, 0]], [[1, 2]]]}
  - name: rank_5
    layout: NCDHW
    shape: [12, 3, 4, 5, 2]
    attrs: {block_shape: [2, 1, 3]}
    matrix: {layout: [NCDHW, NDHWC], crops: [[[0, 0], [0, 0], [0, 0]], [[2, 0], [0, 1], [1, 2]]]}
  - name: other_layouts
    matrix: {layout: [NC8HW8, NC4HW4-compact], C: [8, 19], crops: [[[0, 0], [0, 0]], [[0, 1], [2, 0]]]}
