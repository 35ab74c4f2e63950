# Symmetric 16-bit codes, with float parameters and with an int16 gamma beside an int32 beta.
dtype: int16
data: mixed
quantization: {x: {scale: 0.0005}, y: {scale: 0.000244140625}}
x-rows: &rows {shape: [3x16, 9x19, 9x128, 3x632, 1x4224]}
x-images: &images {shape: [2x4x3x5, 2x20x3x5, 1x8x17x19], layout: [NCHW, NHWC]}
x-coded: &coded
  x: {scale: 0.0005}
  y: {scale: 0.000244140625}
  gamma: {scale: 0.00006}
  beta: {scale: 6e-8}
cases:
  - {name: layer_norm, op: layer_norm, matrix: *rows}
  - {name: rms_norm, op: rms_norm, matrix: *rows}
  - {name: mean_stddev_norm, op: mean_stddev_norm, matrix: *rows}
  - {name: batch_norm, op: batch_norm, matrix: *images}
  - {name: instance_norm, op: instance_norm, matrix: *images}
  - {name: group_norm, op: group_norm, attrs: {groups: 2}, matrix: *images}
  - name: l2_norm
    op: l2_norm
    quantization: {x: {scale: 0.0005}, y: {scale: 0.000030517578125}}
    matrix: *rows
  - name: softmax
    op: softmax
    quantization: {x: {scale: 0.0005}, y: {scale: 0.000030517578125}}
    matrix: *rows
  - {name: layer_norm_coded, op: layer_norm, quantization: *coded, dtypes: {beta: int32}, matrix: *rows}
  - {name: layer_norm_int32, op: layer_norm, param_dtype: int32, quantization: *coded, matrix: *rows}
  - {name: from_int8, op: layer_norm, dtype: int8, output_dtype: int16, matrix: *rows,
     quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.000244140625}}}
  - {name: batch_to_space_nd, op: batch_to_space_nd, shape: [4, 3, 2, 5], attrs: {block_shape: [2, 2]},
     quantization: {x: {scale: 0.0005}}, matrix: {layout: [NCHW, NHWC]}}
