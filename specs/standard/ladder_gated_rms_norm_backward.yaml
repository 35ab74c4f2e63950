# Written by tools/ladder_specs.py.
op: gated_rms_norm_backward
data: mixed
attrs: {epsilon: 0.0003}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: columns, layout: NC, shape: 7x1, matrix: {C: ladder}}
  - {name: rows, layout: NC, matrix: {shape: [8x128, 16x128, 33x128, 64x128, 130x128, 259x128, 17x19, 259x19, 67x1152, 17x4224]}}
  - {name: tall, layout: NC, data: hard, matrix: {shape: [1031x128, 4099x8]}}
  - {name: few_rows, layout: NC, data: spike, matrix: {shape: [2x1024, 2x8320, 4x384, 5x4099]}}
  - {name: three_rows, layout: NC, data: ramp, matrix: {shape: [3x1536, 3x8320]}}
  - {name: tokens, layout: NCW, attrs: {axes: W}, matrix: {shape: [2x5x19, 2x5x128, 3x3x632, 2x5x1536, 1x9x4099]}}
  - {name: epsilon_1, layout: NC, data: spike, attrs: {epsilon: null}, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
  - {name: gate_1, layout: NC, data: spike, attrs: {gate: first}, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
  - {name: without_gamma, layout: NC, data: spike, inputs: {gamma: null}, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
  - {name: wide_parameters, layout: NC, data: spike, param_dtype: float32, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256], dtype: [float16, bfloat16]}}
  - {name: identity, layout: NC, inputs: {gamma: {constant: 1}}, shape: 3x256}
  - {name: calls, layout: NC, matrix: {shape: [9x256, 6x256, 3x512], seed: [0, 1]}}
  - {name: calls_1, layout: NC, attrs: {epsilon: null}, shape: 3x256, matrix: {epsilon: [null, 1e-12]}}
  - {name: limit_rows, layout: NC, shape: 65543x8}
  - {name: limit_N_of_3, layout: NCW, attrs: {axes: W}, dtype: float32, shape: 65543x1x2}
  - {name: limit_W_of_3, layout: NCW, attrs: {axes: W}, dtype: bfloat16, shape: 1x1x65543}
  - {name: limit_N_of_4, layout: NCHW, attrs: {axes: W}, dtype: float32, shape: 65543x1x1x2}
  - {name: limit_W_of_4, layout: NCHW, attrs: {axes: W}, dtype: float32, shape: 1x1x1x65543}
