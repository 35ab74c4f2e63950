# Written by tools/ladder_specs.py.
op: batch_to_space_nd
data: mixed
attrs: {block_shape: [2, 2]}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: padded_rows_3, layout: NCHW, row_padding: 3, matrix: {shape: [4x1x1x1, 28x3x3x5, 4x16x4x4, 4x5x9x19], layout: [NCHW, NHWC]}}
  - {name: padded_rows_16, layout: NCHW, row_padding: 16, matrix: {shape: [4x1x1x1, 28x3x3x5, 4x16x4x4, 4x5x9x19], layout: [NCHW, NHWC]}}
  - {name: poisoned_padding, layout: NCHW, input_padding: poison, matrix: {shape: [4x1x1x1, 28x3x3x5, 4x16x4x4, 4x5x9x19], layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_plain, layout: NCHW, output_padding: zero, shape: 4x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_1, layout: NCHW, output_padding: zero, attrs: {block_shape: [1, 1]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_2, layout: NCHW, output_padding: zero, attrs: {block_shape: [3, 3]}, shape: 9x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_3, layout: NCHW, output_padding: zero, attrs: {block_shape: [4, 4]}, shape: 16x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_4, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 3]}, shape: 6x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_5, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 1]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_6, layout: NCHW, output_padding: zero, attrs: {block_shape: [1, 4]}, shape: 4x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_7, layout: NCHW, output_padding: zero, attrs: {block_shape: [5, 2]}, shape: 10x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_8, layout: NCHW, output_padding: zero, attrs: {block_shape: [8, 8]}, shape: 64x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_1, layout: NCHW, output_padding: zero, attrs: {crops: [[0, 1], [0, 1]]}, shape: 4x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_2, layout: NCHW, output_padding: zero, attrs: {crops: [[1, 0], [1, 0]]}, shape: 4x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_3, layout: NCHW, output_padding: zero, attrs: {crops: [[1, 0], [0, 0]]}, shape: 4x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_4, layout: NCHW, output_padding: zero, attrs: {crops: [[0, 0], [3, 4]]}, shape: 4x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_5, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 2], crops: [[5, 2], [1, 3]]}, shape: 4x19x4x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_6, layout: NCHW, output_padding: zero, attrs: {block_shape: [1, 1], crops: [[5, 2], [1, 3]]}, shape: 2x19x8x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_7, layout: NCHW, output_padding: zero, attrs: {block_shape: [3, 3], crops: [[5, 2], [1, 3]]}, shape: 9x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_8, layout: NCHW, output_padding: zero, attrs: {block_shape: [4, 4], crops: [[5, 2], [1, 3]]}, shape: 16x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_9, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 3], crops: [[5, 2], [1, 3]]}, shape: 6x19x4x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_crops_10, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 1], crops: [[5, 2], [1, 3]]}, shape: 2x19x4x5, matrix: {layout: [NC4HW4, NC8HW8]}}
