# Llama's hidden sizes, with the few channels of massive activations that its layers carry.
layout: NC
inputs:
  x: {normal: [0, 0.5], set: [{at: {N: 0, C: 1415}, value: 2500}, {at: {N: 0, C: 2533}, value: -1400}]}
matrix:
  dtype: [float32, float16, bfloat16]
cases:
  - {name: prefill, op: rms_norm, matrix: {shape: [[2048, 4096], [512, 8192], [64, 16384]]}}
  - {name: decode, op: rms_norm, shape: [1, 4096]}
  - {name: fused, op: add_rms_norm, shape: [2048, 4096]}
  - {name: float8, op: rms_norm, shape: [512, 4096], output_dtype: float8_e4m3fn, quantization: {y: {scale: 0.02}}}
  - {name: backward, op: rms_norm_backward, shape: [2048, 4096]}
  # Models of the same width that use other normalizations.
  - {name: centred, op: layer_norm, shape: [2048, 4096]}
  - {name: centred_fused, op: add_layer_norm, shape: [512, 4096]}
  - {name: centred_backward, op: layer_norm_backward, shape: [1024, 4096]}
  - {name: embeddings, op: l2_norm, shape: [1024, 4096]}
  - {name: recurrent_gates, op: mean_stddev_norm, shape: [256, 4096]}
