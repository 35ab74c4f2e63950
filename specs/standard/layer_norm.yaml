op: layer_norm
layout: NCHW
shape: [7, 19, 2, 3]
attrs: {axes: C}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
  gamma+beta: [random, null]
x-mixed: &mixed  # everyday, near epsilon, offset, large and zero groups
  normal: [0, 1]
  scale: {N: [1, 0.003, 1.2, 400, 0, 2]}
  shift: {N: [3, 0, 1016, 0, 0, -1]}
cases:
  # Groups that differ in mean and spread, at lengths around a vector's.
  - &everyday
    name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0]}}}
    matrix: {gamma+beta: [null], C: [2, 3, 8, 33, 130]}
  - {<<: *everyday, matrix: {gamma+beta: [random], C: [8, 33, 130]}}
  - &single_element
    name: single_element
    shape: [6, 1, 2, 3]
    inputs: {x: {normal: [0, 0.01]}}
  # A spread near epsilon shows its value and its place.
  - &near_epsilon
    name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {gamma+beta: [null], C: [19, 64]}
  - {<<: *near_epsilon, matrix: {gamma+beta: [random], C: [19]}}
  # A mean far above the spread breaks a one-pass variance, and statistics in half precision.
  - &offset
    name: offset
    inputs: {x: {normal: [0, 1], scale: {N: [1, 1.5, 1.15]}, shift: {N: [100, 1000, -1016]}}}
    matrix: {gamma+beta: [null], C: [19, 64]}
  - {<<: *offset, matrix: {gamma+beta: [random], C: [19]}}
  # bfloat16 has no finer spread than a rare step of one ulp.
  - &nearly_constant
    name: nearly_constant
    shape: [16, 67, 1, 1]
    inputs: {x: {normal: [1016, 1.1], clip: [1016, 1024]}}
  - &far_offset
    name: far_offset
    inputs: {x: {normal: [10000, 1]}}
    dtype: float32
  # Zero and constant groups have no variance at all.
  - &flat_groups
    name: flat_groups
    shape: [12, 19, 2, 3]
    inputs:
      x:
        normal: [0, 1]
        scale: {N: [1, 0]}
        shift: {N: [0, 0, 0, 100.1, 0, 1234, 0, -777.7, 0, 0.1, 0, 0]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
    matrix: {gamma+beta: [null], C: [19, 64]}
  - {<<: *large_values, matrix: {gamma+beta: [random], C: [19]}}
  - &huge_values
    name: huge_values
    inputs: {x: {normal: [0, 1e6]}}
    matrix: {dtype: [float32, bfloat16]}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1}, value: 30}]}}
    matrix: {gamma+beta: [null], C: [17, 131]}
  - {<<: *heavy_tail, matrix: {gamma+beta: [random], C: [17]}}
  # An outlier in front breaks a variance that is shifted by the first element.
  - &spike_first
    name: spike_first
    shape: [8, 1000, 1, 1]
    inputs: {x: {normal: [0, 1], scale: {N: [1, 0.5]}, set: [{at: {C: 0}, value: 8000}]}}
  # Data after a ReLU: half of it is zero.
  - &sparse
    name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}}
    matrix: {gamma+beta: [null], shape: [[2, 1000, 1, 1], [2, 4099, 1, 1]]}
  - {<<: *ramp, matrix: {gamma+beta: [random], shape: [[2, 4099, 1, 1]]}}
  # A NaN or an infinity must leave the other groups right.
  - &non_finite
    name: non_finite
    inputs:
      x: {normal: [0, 1], set: [{at: {N: 1, C: 1}, value: nan}, {at: {N: 4, C: 1}, value: inf}]}
  - &two_valued
    name: two_valued
    inputs: {x: {choice: [0.1, 0.1, 0.1, 7.3]}, gamma: null, beta: null}
  # More terms than float16 can count, each of which a running float32 sum rounds the same way:
  # --tight shows the drift.
  - &long_sum
    name: long_sum
    shape: [2, 70000, 1, 1]
    inputs:
      x:
        choice: [-1, 0, 1]
        scale: {N: [0.83, 1]}
        shift: {N: [3, 7.0153]}
        set: [{at: {N: 0, C: 0}, value: 4104}]
      gamma: null
      beta: null
  # More groups than a 16-bit grid holds. The large suite has this in other layouts.
  - name: many_groups
    shape: [65540, 2]
    inputs: {x: {normal: [1, 1]}, gamma: null, beta: null}
    layout: NC
  - &signed_parameters
    name: signed_parameters
    inputs:
      x: {normal: [1, 2], scale: {N: [1, 1, 3000]}}
      gamma: {choice: [-2.3, -0.4, 0, 0.01, 1.7, 9]}
    matrix: {beta: [{normal: [0, 10]}, null]}
  - &identity_parameters
    name: identity_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {constant: 1}, beta: {constant: 0}}
  - &only_gamma
    name: only_gamma
    inputs: {x: *mixed, gamma: random, beta: null}
  - &only_beta
    name: only_beta
    inputs: {x: *mixed, gamma: null, beta: random}
  - &epsilons
    name: epsilons
    inputs: {x: {normal: [0, 1], scale: {N: [0.03, 0.001, 1, 0.0003, 0.01, 0.003]}}}
    matrix: {gamma+beta: [null], epsilon: [1e-3, 1e-6]}
  - {<<: *epsilons, matrix: {gamma+beta: [random], epsilon: [0.001]}}
  # Codes over the whole range, near the zero point, and at one end.
  - &int8
    name: int8
    inputs: {gamma: random, beta: random}
    matrix:
      x: [random, {name: narrow, integers: [-8, -2]}, {name: high, integers: [107, 127]}]
      C: [5, 67]
    dtype: int8
    quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.02, zero_point: 7}}
  - &uint8
    name: uint8
    inputs: {gamma: random, beta: random}
    matrix:
      x: [random, {name: narrow, integers: [118, 124]}, {name: high, integers: [235, 255]}]
      C: [5, 67]
    dtype: uint8
    quantization: {x: {scale: 0.05, zero_point: 121}, y: {scale: 0.02, zero_point: 140}}
  # The other ranks and layouts meet all kinds of data in one tensor.
  - name: last_axis
    shape: [6, 2, 3, 19]
    inputs: {x: *mixed}
    matrix: {W: [3, 19, 64, 131]}
    attrs: {axes: W}
    layout: NCHW
  - name: several_axes
    shape: [6, 5, 3, 7]
    inputs: {x: *mixed, gamma: random, beta: random}
    matrix: {layout: [NCHW, NHWC, NC4HW4], axes: [HW, CHW, H]}
  - name: rank_3
    shape: [6, 3, 19]
    inputs: {x: *mixed}
    matrix: {W: [3, 19, 64, 131]}
    attrs: {axes: W}
    layout: NCW
  - name: rank_3_channels
    shape: [6, 19, 3]
    inputs: {x: *mixed, gamma: random, beta: random}
    matrix: {layout: [NCW, NWC]}
    layout: NCW
  - name: rank_5
    shape: [6, 5, 2, 3, 4]
    inputs: {x: *mixed, gamma: random, beta: random}
    matrix: {layout: [NCDHW, NDHWC], axes: [C, DHW]}
    layout: NCDHW
  - name: blocks
    shape: [6, 19, 2, 3]
    inputs: {x: *mixed}
    matrix: {layout: [NC8HW8, NC4HW4-compact]}
  - name: rank_1
    shape: [19]
    inputs: {x: {normal: [3, 1]}}
    layout: C
  # The same as plain rows.
  - {<<: *everyday, layout: NC, shape: [7, 19]}
  - {<<: *everyday, layout: NC, shape: [7, 19], matrix: {gamma+beta: [random], C: [8, 33, 130]}}
  - {<<: *single_element, layout: NC, shape: [6, 1]}
  - {<<: *near_epsilon, layout: NC, shape: [7, 19]}
  - {<<: *near_epsilon, layout: NC, shape: [7, 19], matrix: {gamma+beta: [random], C: [19]}}
  - {<<: *offset, layout: NC, shape: [7, 19]}
  - {<<: *offset, layout: NC, shape: [7, 19], matrix: {gamma+beta: [random], C: [19]}}
  - {<<: *nearly_constant, layout: NC, shape: [16, 67]}
  - {<<: *far_offset, layout: NC, shape: [7, 19]}
  - {<<: *flat_groups, layout: NC, shape: [12, 19]}
  - {<<: *large_values, layout: NC, shape: [7, 19]}
  - {<<: *large_values, layout: NC, shape: [7, 19], matrix: {gamma+beta: [random], C: [19]}}
  - {<<: *huge_values, layout: NC, shape: [7, 19]}
  - {<<: *heavy_tail, layout: NC, shape: [7, 19]}
  - {<<: *heavy_tail, layout: NC, shape: [7, 19], matrix: {gamma+beta: [random], C: [17]}}
  - {<<: *spike_first, layout: NC, shape: [8, 1000]}
  - {<<: *sparse, layout: NC, shape: [7, 19]}
  - {<<: *ramp, layout: NC, matrix: {gamma+beta: [null], shape: [[2, 1000], [2, 4099]]}}
  - {<<: *ramp, layout: NC, matrix: {gamma+beta: [random], shape: [[2, 4099]]}}
  - {<<: *non_finite, layout: NC, shape: [7, 19]}
  - {<<: *two_valued, layout: NC, shape: [7, 19]}
  - {<<: *long_sum, layout: NC, shape: [2, 70000]}
  - {<<: *signed_parameters, layout: NC, shape: [7, 19]}
  - {<<: *identity_parameters, layout: NC, shape: [7, 19]}
  - {<<: *only_gamma, layout: NC, shape: [7, 19]}
  - {<<: *only_beta, layout: NC, shape: [7, 19]}
  - {<<: *epsilons, layout: NC, shape: [7, 19]}
  - {<<: *epsilons, layout: NC, shape: [7, 19], matrix: {gamma+beta: [random], epsilon: [0.001]}}
  - {<<: *int8, layout: NC, shape: [7, 19]}
  - {<<: *uint8, layout: NC, shape: [7, 19]}
