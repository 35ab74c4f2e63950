op: rms_norm_quant
shape: [9, 256]
attrs: {epsilon: 3e-4}
data: mixed
matrix:
  dtype: [float32, float16, bfloat16]
  output_dtype: [int8, float8_e4m3fn]
cases:
  - {name: columns, matrix: {C: [3, 19, 64, 128, 384, 632, 1024, 2176, 4099, 8320]}}
  - {name: rows, matrix: {N: [1, 35, 259]}, data: spike}
  - {name: blocks, matrix: {block: [64, 128], C: [128, 640, 4224]}}
  - {name: tokens, layout: NWC, shape: [2, 5, 256], matrix: {block: [0, 128]}}
  - {name: upper, attrs: {upper: 2.5}, matrix: {block: [0, 128]}}
  - {name: least, attrs: {least: 0.02}, matrix: {block: [0, 128]}}
  - {name: default_epsilon, attrs: {epsilon: null}}
  - {name: offset_gamma, attrs: {gamma_offset: 1}, matrix: {C: [19, 640]}}
  - {name: without_gamma, inputs: {gamma: null}}
  - {name: fnuz, output_dtype: float8_e4m3fnuz, matrix: {qmax: [null, 224], upper: [null, 2.5]}}
  - {name: everyday, data: null, shape: [4, 67]}
