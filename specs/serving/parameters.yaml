# 1 + gamma in layer norm, a bias in RMS norm, and a gamma for each head.
shape: [9, 128]
attrs: {epsilon: 3e-4}
data: mixed
matrix:
  dtype: [float32, float16, bfloat16]
x-widths: &widths {C: [19, 128, 632, 4224]}
x-offset: &offset {attrs: {gamma_offset: 1}, matrix: *widths}
x-bias: &bias {inputs: {beta: random}, matrix: *widths}
x-heads: &heads
  attrs: {axes: W, param_axes: CW}
  matrix: {shape: [3x3x19, 5x4x64, 2x9x128]}
cases:
  - {name: layer_norm_offset, op: layer_norm, <<: *offset}
  - {name: add_layer_norm_offset, op: add_layer_norm, <<: *offset}
  - {name: layer_norm_backward_offset, op: layer_norm_backward, <<: *offset}
  - {name: add_layer_norm_backward_offset, op: add_layer_norm_backward, <<: *offset}
  - {name: rms_norm_bias, op: rms_norm, <<: *bias}
  - {name: add_rms_norm_bias, op: add_rms_norm, <<: *bias}
  - {name: rms_norm_heads, op: rms_norm, <<: *heads}
  - {name: layer_norm_heads, op: layer_norm, <<: *heads}
  - {name: rms_norm_backward_heads, op: rms_norm_backward, <<: *heads}
  - {name: layer_norm_backward_heads, op: layer_norm_backward, <<: *heads}
