# ncnn's aligned planes, a slice of a fused QKV tensor, and tensors that start off any alignment.
data: mixed
matrix:
  dtype: [float32, float16, bfloat16]
x-planes: &planes {memory: {align: {C: 16}}, matrix: {shape: [1x6x3x5, 2x20x1x1, 1x4x17x19]}}
x-slice: &slice {shape: [9, 128], memory: {x: {stride: {N: 384}, offset: 128}}}
x-heads: &heads {shape: [3, 4, 64], memory: {x: {stride: {N: 768}, offset: 256}}}
x-rows: &rows {memory: {offset: 1}, matrix: {shape: [9x19, 3x128, 3x632]}}
x-images: &images {memory: {offset: 1}, shape: [2, 16, 4, 4], matrix: {layout: [NCHW, NHWC]}}
cases:
  - {name: batch_norm_planes, op: batch_norm, <<: *planes}
  - {name: batch_norm_unaligned, op: batch_norm, <<: *images}
  - {name: instance_norm_planes, op: instance_norm, <<: *planes}
  - {name: instance_norm_unaligned, op: instance_norm, <<: *images}
  - {name: group_norm_planes, op: group_norm, attrs: {groups: 2}, <<: *planes}
  - {name: group_norm_unaligned, op: group_norm, attrs: {groups: 2}, <<: *images}
  - {name: lrn_planes, op: lrn, attrs: {size: 5, alpha: 0.1}, <<: *planes}
  - {name: lrn_unaligned, op: lrn, attrs: {size: 5, alpha: 0.1}, <<: *images}
  - {name: layer_norm_slice, op: layer_norm, <<: *slice}
  - {name: layer_norm_heads, op: layer_norm, <<: *heads}
  - {name: layer_norm_unaligned, op: layer_norm, <<: *rows}
  - {name: rms_norm_slice, op: rms_norm, <<: *slice}
  - {name: rms_norm_heads, op: rms_norm, <<: *heads}
  - {name: rms_norm_unaligned, op: rms_norm, <<: *rows}
  - {name: add_rms_norm_slice, op: add_rms_norm, <<: *slice}
  - {name: add_rms_norm_heads, op: add_rms_norm, <<: *heads}
  - {name: add_rms_norm_unaligned, op: add_rms_norm, <<: *rows}
  - {name: l2_norm_slice, op: l2_norm, <<: *slice}
  - {name: l2_norm_heads, op: l2_norm, <<: *heads}
  - {name: l2_norm_unaligned, op: l2_norm, <<: *rows}
  - {name: softmax_slice, op: softmax, <<: *slice}
  - {name: softmax_heads, op: softmax, <<: *heads}
  - {name: softmax_unaligned, op: softmax, <<: *rows}
