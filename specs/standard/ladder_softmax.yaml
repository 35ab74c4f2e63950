# Written by tools/ladder_specs.py.
op: softmax
data: mixed
attrs: {}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: columns, layout: NC, shape: 9x1, matrix: {C: ladder}}
  - {name: rows, layout: NC, matrix: {shape: [8x128, 16x128, 33x128, 64x128, 130x128, 259x128, 17x19, 259x19, 67x1152, 17x4224]}}
  - {name: tall, layout: NC, data: hard, matrix: {shape: [1031x128, 4099x8]}}
  - {name: one_row, layout: NC, matrix: {shape: [1x19, 1x128, 1x632, 1x1536, 1x4099, 1x8320], data: [spike, seams, offset]}}
  - {name: few_rows, layout: NC, data: spike, matrix: {shape: [2x1024, 2x8320, 4x384, 5x4099]}}
  - {name: three_rows, layout: NC, data: ramp, matrix: {shape: [3x1536, 3x8320]}}
  - {name: tokens, layout: NCW, attrs: {axes: W}, matrix: {shape: [2x5x19, 2x5x128, 3x3x632, 2x5x1536, 1x9x4099]}}
  - {name: heads, layout: NCHW, attrs: {axes: W}, matrix: {shape: [2x3x2x19, 2x3x2x128, 1x5x2x632]}}
  - {name: pixels, layout: NCHW, attrs: {axes: C}, matrix: {shape: [2x19x3x5, 1x128x3x3, 2x640x2x3, 1x32x17x19], layout: [NCHW, NHWC, NC4HW4]}}
  - {name: axes_of_NCW, layout: NCW, combine: pairwise, shape: 3x5x8, matrix: {axes: [N, C, W, NC, NW, CW, NCW], layout: [NCW, NWC]}}
  - {name: axes_of_NCHW, layout: NCHW, combine: pairwise, shape: 3x5x2x8, matrix: {axes: [N, C, H, W, NC, NH, NW, CH, CW, HW, NCH, NCW, NHW, CHW, NCHW], layout: [NCHW, NHWC]}}
  - {name: int8, layout: NC, dtype: int8, quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.03, zero_point: 9}}, matrix: {shape: [9x3, 9x16, 9x67, 9x128, 9x632, 9x1536, 3x4099, 1x128, 1x4224, 35x64]}}
  - {name: int8_long, layout: NC, dtype: int8, quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.03, zero_point: 9}}, matrix: {shape: [1x8320, 1x139264], data: [offset, huge]}}
  - {name: int8_call_1, layout: NC, dtype: int8, quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.03, zero_point: 9}}, shape: 3x256}
  - {name: int8_call_2, layout: NC, dtype: int8, quantization: {x: {scale: 0.085, zero_point: -8}, y: {scale: 0.051, zero_point: 15}}, shape: 3x256}
  - {name: uint8, layout: NC, dtype: uint8, quantization: {x: {scale: 0.05, zero_point: 123}, y: {scale: 0.03, zero_point: 137}}, matrix: {shape: [9x3, 9x16, 9x67, 9x128, 9x632, 9x1536, 3x4099, 1x128, 1x4224, 35x64]}}
  - {name: uint8_long, layout: NC, dtype: uint8, quantization: {x: {scale: 0.05, zero_point: 123}, y: {scale: 0.03, zero_point: 137}}, matrix: {shape: [1x8320, 1x139264], data: [offset, huge]}}
  - {name: uint8_call_1, layout: NC, dtype: uint8, quantization: {x: {scale: 0.05, zero_point: 123}, y: {scale: 0.03, zero_point: 137}}, shape: 3x256}
  - {name: uint8_call_2, layout: NC, dtype: uint8, quantization: {x: {scale: 0.085, zero_point: 120}, y: {scale: 0.051, zero_point: 143}}, shape: 3x256}
  - {name: calls, layout: NC, matrix: {shape: [9x256, 6x256, 3x512], seed: [0, 1]}}
  - {name: limit_rows, layout: NC, shape: 65543x8}
  - {name: limit_group, layout: NC, data: ramp, shape: 1x139264}
  - {name: limit_N_of_3, layout: NCW, attrs: {axes: W}, dtype: float32, shape: 65543x1x2}
  - {name: limit_C_of_3, layout: NCW, attrs: {axes: W}, dtype: float16, shape: 1x65543x2}
  - {name: limit_W_of_3, layout: NCW, attrs: {axes: W}, dtype: bfloat16, shape: 1x1x65543}
  - {name: limit_N_of_4, layout: NCHW, attrs: {axes: W}, dtype: float32, shape: 65543x1x1x2}
  - {name: limit_C_of_4, layout: NCHW, attrs: {axes: W}, dtype: float16, shape: 1x65543x1x2}
  - {name: limit_H_of_4, layout: NCHW, attrs: {axes: W}, dtype: bfloat16, shape: 1x1x65543x2}
  - {name: limit_W_of_4, layout: NCHW, attrs: {axes: W}, dtype: float32, shape: 1x1x1x65543}
