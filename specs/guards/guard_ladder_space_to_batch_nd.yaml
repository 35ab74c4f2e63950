# Written by tools/ladder_specs.py.
op: space_to_batch_nd
data: mixed
attrs: {block_shape: [2, 2]}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: padded_rows_3, layout: NCHW, row_padding: 3, matrix: {shape: [1x1x2x2, 25x3x4x6, 1x16x4x4, 1x5x10x20], layout: [NCHW, NHWC]}}
  - {name: padded_rows_16, layout: NCHW, row_padding: 16, matrix: {shape: [1x1x2x2, 25x3x4x6, 1x16x4x4, 1x5x10x20], layout: [NCHW, NHWC]}}
  - {name: poisoned_padding, layout: NCHW, input_padding: poison, matrix: {shape: [1x1x2x2, 25x3x4x6, 1x16x4x4, 1x5x10x20], layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_plain, layout: NCHW, output_padding: zero, shape: 2x19x4x6, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_1, layout: NCHW, output_padding: zero, attrs: {block_shape: [1, 1]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_2, layout: NCHW, output_padding: zero, attrs: {block_shape: [3, 3]}, shape: 2x19x3x6, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_3, layout: NCHW, output_padding: zero, attrs: {block_shape: [4, 4]}, shape: 2x19x4x8, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_4, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 3]}, shape: 2x19x4x6, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_5, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 1]}, shape: 2x19x4x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_6, layout: NCHW, output_padding: zero, attrs: {block_shape: [1, 4]}, shape: 2x19x3x8, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_7, layout: NCHW, output_padding: zero, attrs: {block_shape: [5, 2]}, shape: 2x19x5x6, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_block_shape_8, layout: NCHW, output_padding: zero, attrs: {block_shape: [8, 8]}, shape: 2x19x8x8, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_1, layout: NCHW, output_padding: zero, attrs: {paddings: [[0, 1], [0, 1]]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_2, layout: NCHW, output_padding: zero, attrs: {paddings: [[1, 0], [1, 0]]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_3, layout: NCHW, output_padding: zero, attrs: {paddings: [[1, 0], [0, 0]]}, shape: 2x19x3x6, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_4, layout: NCHW, output_padding: zero, attrs: {paddings: [[0, 0], [3, 4]]}, shape: 2x19x4x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_5, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 2], paddings: [[5, 2], [1, 3]]}, shape: 2x19x3x6, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_6, layout: NCHW, output_padding: zero, attrs: {block_shape: [1, 1], paddings: [[5, 2], [1, 3]]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_7, layout: NCHW, output_padding: zero, attrs: {block_shape: [3, 3], paddings: [[5, 2], [1, 3]]}, shape: 2x19x5x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_8, layout: NCHW, output_padding: zero, attrs: {block_shape: [4, 4], paddings: [[5, 2], [1, 3]]}, shape: 2x19x5x8, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_9, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 3], paddings: [[5, 2], [1, 3]]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_paddings_10, layout: NCHW, output_padding: zero, attrs: {block_shape: [2, 1], paddings: [[5, 2], [1, 3]]}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
