# Written by tools/ladder_specs.py.
op: group_norm_backward
data: mixed
attrs: {groups: 8, epsilon: 0.0003}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: channels, layout: NCHW, matrix: {shape: [2x8x2x3, 2x16x2x3, 2x24x2x3, 2x32x2x3, 2x40x2x3, 2x64x2x3, 2x72x2x3, 2x96x2x3, 2x128x2x3, 2x136x2x3, 2x256x2x3, 2x320x2x3, 2x528x2x3, 2x1032x2x3, 2x2176x2x3], layout: [NCHW, NHWC]}}
  - {name: planes, layout: NCHW, matrix: {shape: [2x16x1x1, 2x16x1x2, 2x16x3x1, 2x16x2x2, 2x16x1x7, 2x16x4x4, 2x16x17x1, 2x16x7x7, 2x16x9x15, 2x16x17x31, 1x16x32x32, 1x16x33x37, 2x32x1x1, 2x32x8x8, 1x32x18x20, 1x16x45x47, 1x128x13x21, 1x8x64x72, 1x8x129x131], layout: [NCHW, NHWC]}}
  - {name: batches, layout: NCHW, matrix: {shape: [1x16x3x3, 3x16x3x3, 17x32x2x2, 67x16x1x3, 259x16x1x1, 1031x8x2x2], layout: [NCHW, NHWC]}}
  - {name: blocks, layout: NCHW, combine: pairwise, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37, 2x40x8x8], layout: [NC4HW4, NC8HW8, NC16HW16, NC4HW4-compact, NC8HW8-compact]}}
  - {name: lines, layout: NCW, matrix: {shape: [2x24x17, 1x128x8, 1x16x1031], layout: [NCW, NWC]}}
  - {name: volumes, layout: NCDHW, matrix: {shape: [2x24x2x3x3, 1x32x5x8x8], layout: [NCDHW, NDHWC]}}
  - {name: vectors, layout: NC, matrix: {shape: [1x128, 5x24, 35x384, 1031x16]}}
  - {name: groups_1, layout: NCHW, attrs: {groups: 1}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: groups_2, layout: NCHW, attrs: {groups: 3}, matrix: {shape: [2x21x3x5, 1x129x1x1, 2x129x4x4, 1x18x35x37], layout: [NCHW, NHWC]}}
  - {name: groups_3, layout: NCHW, attrs: {groups: 32}, matrix: {shape: [2x32x3x5, 1x128x1x1, 2x128x4x4, 1x32x35x37], layout: [NCHW, NHWC]}}
  - {name: groups_4, layout: NCHW, attrs: {groups: 67}, matrix: {shape: [2x67x3x5, 1x134x1x1, 2x134x4x4, 1x67x35x37], layout: [NCHW, NHWC]}}
  - {name: epsilon_1, layout: NCHW, attrs: {epsilon: null}, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: epsilon_2, layout: NCHW, attrs: {epsilon: 1e-12}, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: without_gamma, layout: NCHW, inputs: {gamma: null}, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: wide_parameters, layout: NCHW, param_dtype: float32, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], dtype: [float16, bfloat16], layout: [NCHW, NHWC]}}
  - {name: identity, layout: NCHW, inputs: {gamma: {constant: 1}}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_groups_1, layout: NCHW, attrs: {groups: 1}, inputs: {gamma: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_groups_2, layout: NCHW, attrs: {groups: 3}, inputs: {gamma: null}, shape: 2x33x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_groups_3, layout: NCHW, attrs: {groups: 32}, inputs: {gamma: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_groups_4, layout: NCHW, attrs: {groups: 67}, inputs: {gamma: null}, shape: 2x67x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_epsilon_1, layout: NCHW, attrs: {epsilon: null}, inputs: {gamma: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_epsilon_2, layout: NCHW, attrs: {epsilon: 1e-12}, inputs: {gamma: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: calls, layout: NCHW, matrix: {shape: [2x32x4x4, 1x32x4x4, 1x64x2x4], seed: [0, 1], layout: [NCHW, NHWC]}}
  - {name: calls_1, layout: NCHW, attrs: {groups: 1}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC], groups: [1, 32]}}
  - {name: calls_2, layout: NCHW, attrs: {epsilon: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC], epsilon: [null, 1e-12]}}
  - {name: limit_N_of_3, layout: NCW, attrs: {groups: 1}, dtype: float32, shape: 65543x1x2}
  - {name: limit_C_of_3, layout: NCW, attrs: {groups: 1}, dtype: float16, shape: 1x65543x2}
  - {name: limit_W_of_3, layout: NCW, attrs: {groups: 1}, dtype: bfloat16, shape: 1x1x65543}
  - {name: limit_N_of_4, layout: NCHW, attrs: {groups: 1}, dtype: float32, shape: 65543x1x1x2}
  - {name: limit_C_of_4, layout: NCHW, attrs: {groups: 1}, dtype: float16, shape: 1x65543x1x2}
  - {name: limit_H_of_4, layout: NCHW, attrs: {groups: 1}, dtype: bfloat16, shape: 1x1x65543x2}
  - {name: limit_W_of_4, layout: NCHW, attrs: {groups: 1}, dtype: float32, shape: 1x1x1x65543}
