# A float32 residual stream, and float32 gradients of half parameters.
shape: [9, 128]
attrs: {epsilon: 3e-4}
data: mixed
matrix:
  dtype: [float16, bfloat16]
  C: [19, 128, 632, 4224]
x-stream: &stream {residual: float32, residual_out: float32}
x-back: &back {x: float32, dresidual_out: float32, dresidual: float32}
cases:
  - {name: add_rms_norm, op: add_rms_norm, dtypes: *stream}
  - {name: add_layer_norm, op: add_layer_norm, dtypes: *stream}
  - {name: add_rms_norm_quant, op: add_rms_norm_quant, dtypes: *stream}
  - {name: add_rms_norm_first, op: add_rms_norm, dtypes: {residual_out: float32}}
  - {name: add_rms_norm_backward, op: add_rms_norm_backward, dtypes: *back}
  - {name: add_layer_norm_backward, op: add_layer_norm_backward, dtypes: *back}
  - {name: rms_norm_backward, op: rms_norm_backward, dtypes: {dgamma: float32}}
  - {name: layer_norm_backward, op: layer_norm_backward, dtypes: {dgamma: float32, dbeta: float32}}
