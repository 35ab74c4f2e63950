# What the standard suite cannot demand of every kernel. Select the promises that yours makes:
# -k in_place, -k poisoned_padding, -k zero_padding, -k padded_rows.
layout: NCHW
shape: [3, 6, 5, 7]
inputs: {x: {normal: [3, 1]}}
matrix:
  dtype: [float32, float16, bfloat16]
x-ops:
  - &batch {op: batch_norm}
  - &instance {op: instance_norm}
  - &group {op: group_norm, attrs: {groups: 2}}
  - &lrn {op: lrn, attrs: {size: 3, alpha: 1}}
  - &layer {op: layer_norm, attrs: {axes: C}}
  - &rms {op: rms_norm, attrs: {axes: C}}
  - &mean_stddev {op: mean_stddev_norm, attrs: {axes: C}}
  - &l2 {op: l2_norm, attrs: {axes: C}}
x-guards:
  - &in_place {in_place: true, matrix: {layout: [NCHW, NHWC, NC4HW4]}}
  - &poisoned_padding {input_padding: poison, matrix: {layout: [NC4HW4, NC8HW8]}}
  - &zero_padding {output_padding: zero, matrix: {layout: [NC4HW4, NC8HW8]}}
  - &padded_rows {row_padding: 3, matrix: {layout: [NCHW, NHWC]}}
cases:
  - {<<: [*batch, *in_place], name: batch_in_place}
  - {<<: [*instance, *in_place], name: instance_in_place}
  - {<<: [*group, *in_place], name: group_in_place}
  - {<<: [*lrn, *in_place], name: lrn_in_place}
  - {<<: [*layer, *in_place], name: layer_in_place}
  - {<<: [*rms, *in_place], name: rms_in_place}
  - {<<: [*mean_stddev, *in_place], name: mean_stddev_in_place}
  - {<<: [*l2, *in_place], name: l2_in_place}
  - {<<: [*layer, *in_place], name: layer_in_place_2d, layout: NC, shape: [5, 19], matrix: {}}
  - {<<: [*rms, *in_place], name: rms_in_place_2d, layout: NC, shape: [5, 19], matrix: {}}
  - {<<: [*mean_stddev, *in_place], name: mean_stddev_in_place_2d, layout: NC, shape: [5, 19], matrix: {}}
  - {<<: [*l2, *in_place], name: l2_in_place_2d, layout: NC, shape: [5, 19], matrix: {}}
  - {<<: [*batch, *poisoned_padding], name: batch_poisoned_padding}
  - {<<: [*instance, *poisoned_padding], name: instance_poisoned_padding}
  - {<<: [*group, *poisoned_padding], name: group_poisoned_padding}
  - {<<: [*lrn, *poisoned_padding], name: lrn_poisoned_padding}
  - {<<: [*layer, *poisoned_padding], name: layer_poisoned_padding}
  - {<<: [*rms, *poisoned_padding], name: rms_poisoned_padding}
  - {<<: [*mean_stddev, *poisoned_padding], name: mean_stddev_poisoned_padding}
  - {<<: [*l2, *poisoned_padding], name: l2_poisoned_padding}
  - {<<: [*batch, *zero_padding], name: batch_zero_padding}
  - {<<: [*instance, *zero_padding], name: instance_zero_padding}
  - {<<: [*group, *zero_padding], name: group_zero_padding}
  - {<<: [*lrn, *zero_padding], name: lrn_zero_padding}
  - {<<: [*layer, *zero_padding], name: layer_zero_padding}
  - {<<: [*rms, *zero_padding], name: rms_zero_padding}
  - {<<: [*mean_stddev, *zero_padding], name: mean_stddev_zero_padding}
  - {<<: [*l2, *zero_padding], name: l2_zero_padding}
  - {<<: [*batch, *padded_rows], name: batch_padded_rows}
  - {<<: [*instance, *padded_rows], name: instance_padded_rows}
  - {<<: [*group, *padded_rows], name: group_padded_rows}
  - {<<: [*lrn, *padded_rows], name: lrn_padded_rows}
  - {<<: [*layer, *padded_rows], name: layer_padded_rows}
  - {<<: [*rms, *padded_rows], name: rms_padded_rows}
  - {<<: [*mean_stddev, *padded_rows], name: mean_stddev_padded_rows}
  - {<<: [*l2, *padded_rows], name: l2_padded_rows}
  - {<<: [*layer, *padded_rows], name: layer_padded_rows_2d, layout: NC, shape: [5, 19], matrix: {}}
  - {<<: [*rms, *padded_rows], name: rms_padded_rows_2d, layout: NC, shape: [5, 19], matrix: {}}
  - {<<: [*mean_stddev, *padded_rows], name: mean_stddev_padded_rows_2d, layout: NC, shape: [5, 19], matrix: {}}
  - {<<: [*l2, *padded_rows], name: l2_padded_rows_2d, layout: NC, shape: [5, 19], matrix: {}}
