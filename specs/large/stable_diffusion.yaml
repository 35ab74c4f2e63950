# Stable Diffusion 1.5 at 512 x 512 pixels, and a style transfer network's instance norm.
layout: NCHW
inputs: {x: {normal: [1, 3]}}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC]
cases:
  - name: unet
    op: group_norm
    attrs: {groups: 32}
    matrix: {shape: [[2, 320, 64, 64], [2, 1280, 8, 8]]}
  - {name: unet_fused, op: group_norm, shape: [2, 960, 32, 32], attrs: {groups: 32, activation: silu}}
  - {name: decoder, op: group_norm, shape: [1, 512, 64, 64], attrs: {groups: 32, epsilon: 1e-6}}
  - name: unet_backward
    op: group_norm_backward
    shape: [2, 640, 32, 32]
    attrs: {groups: 32}
  - {name: attention, op: layer_norm, layout: NC, shape: [8192, 320]}
  - {name: text_encoder, op: layer_norm, layout: NCW, shape: [2, 77, 768]}
  - {name: style_transfer, op: instance_norm, shape: [1, 32, 256, 256]}
  - {name: style_transfer_backward, op: instance_norm_backward, shape: [2, 128, 64, 64]}
