# Written by tools/ladder_specs.py.
op: batch_norm_train
data: mixed
attrs: {epsilon: 0.0003}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: channels, layout: NCHW, matrix: {shape: [2x1x2x3, 2x2x2x3, 2x3x2x3, 2x4x2x3, 2x7x2x3, 2x8x2x3, 2x12x2x3, 2x16x2x3, 2x17x2x3, 2x32x2x3, 2x37x2x3, 2x64x2x3, 2x67x2x3, 2x96x2x3, 2x128x2x3, 2x131x2x3, 2x256x2x3, 2x320x2x3, 2x521x2x3, 2x1032x2x3, 2x2176x2x3], layout: [NCHW, NHWC]}}
  - {name: planes, layout: NCHW, matrix: {shape: [2x9x1x1, 2x9x1x2, 2x9x3x1, 2x9x2x2, 2x9x1x7, 2x9x4x4, 2x9x17x1, 2x9x7x7, 2x9x9x15, 2x9x17x31, 1x9x32x32, 1x9x33x37, 2x32x1x1, 2x32x8x8, 1x32x18x20, 1x16x45x47, 1x128x13x21, 1x8x64x72, 1x8x129x131], layout: [NCHW, NHWC]}}
  - {name: batches, layout: NCHW, matrix: {shape: [1x16x3x3, 3x16x3x3, 17x32x2x2, 67x9x1x3, 259x16x1x1, 1031x8x2x2], layout: [NCHW, NHWC]}}
  - {name: blocks, layout: NCHW, combine: pairwise, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37, 2x37x8x8], layout: [NC4HW4, NC8HW8, NC16HW16, NC4HW4-compact, NC8HW8-compact]}}
  - {name: lines, layout: NCW, matrix: {shape: [2x19x17, 1x128x8, 1x16x1031], layout: [NCW, NWC]}}
  - {name: volumes, layout: NCDHW, matrix: {shape: [2x19x2x3x3, 1x32x5x8x8], layout: [NCDHW, NDHWC]}}
  - {name: vectors, layout: NC, matrix: {shape: [1x128, 5x19, 35x384, 1031x16]}}
  - {name: epsilon_1, layout: NCHW, attrs: {epsilon: null}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: epsilon_2, layout: NCHW, attrs: {epsilon: 1e-12}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: momentum_1, layout: NCHW, attrs: {momentum: 0.25}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: momentum_2, layout: NCHW, attrs: {momentum: 0}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: momentum_3, layout: NCHW, attrs: {momentum: 1}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: momentum_weighs_1, layout: NCHW, attrs: {momentum_weighs: new}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: momentum_weighs_2, layout: NCHW, attrs: {momentum: 0.1, momentum_weighs: new, running_variance: unbiased}, matrix: {shape: [2x19x3x5, 2x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: running_variance_1, layout: NCHW, attrs: {running_variance: unbiased}, matrix: {shape: [2x19x3x5, 2x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: without_gamma, layout: NCHW, inputs: {gamma: null}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: without_beta, layout: NCHW, inputs: {beta: null}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: without_gamma_beta, layout: NCHW, inputs: {gamma: null, beta: null}, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: wide_parameters, layout: NCHW, param_dtype: float32, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], dtype: [float16, bfloat16], layout: [NCHW, NHWC]}}
  - {name: identity, layout: NCHW, inputs: {gamma: {constant: 1}, beta: {constant: 0}}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_epsilon_1, layout: NCHW, attrs: {epsilon: null}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_epsilon_2, layout: NCHW, attrs: {epsilon: 1e-12}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_momentum_1, layout: NCHW, attrs: {momentum: 0.25}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_momentum_2, layout: NCHW, attrs: {momentum: 0}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_momentum_3, layout: NCHW, attrs: {momentum: 1}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_momentum_weighs_1, layout: NCHW, attrs: {momentum_weighs: new}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_momentum_weighs_2, layout: NCHW, attrs: {momentum: 0.1, momentum_weighs: new, running_variance: unbiased}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bare_running_variance_1, layout: NCHW, attrs: {running_variance: unbiased}, inputs: {gamma: null, beta: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: calls, layout: NCHW, matrix: {shape: [2x32x4x4, 1x32x4x4, 1x64x2x4], seed: [0, 1], layout: [NCHW, NHWC]}}
  - {name: calls_1, layout: NCHW, attrs: {epsilon: null}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC], epsilon: [null, 1e-12]}}
  - {name: calls_2, layout: NCHW, attrs: {momentum: 0.25}, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC], momentum: [0.25, 0, 1]}}
  - {name: limit_group, layout: NCHW, data: ramp, shape: 1x2x363x367, matrix: {layout: [NCHW, NHWC]}}
  - {name: limit_N_of_3, layout: NCW, dtype: float32, shape: 65543x1x2}
  - {name: limit_C_of_3, layout: NCW, dtype: float16, shape: 1x65543x2}
  - {name: limit_W_of_3, layout: NCW, dtype: bfloat16, shape: 1x1x65543}
  - {name: limit_N_of_4, layout: NCHW, dtype: float32, shape: 65543x1x1x2}
  - {name: limit_C_of_4, layout: NCHW, dtype: float16, shape: 1x65543x1x2}
  - {name: limit_H_of_4, layout: NCHW, dtype: bfloat16, shape: 1x1x65543x2}
  - {name: limit_W_of_4, layout: NCHW, dtype: float32, shape: 1x1x1x65543}
