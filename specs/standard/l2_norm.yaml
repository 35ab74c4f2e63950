op: l2_norm
layout: NCHW
shape: [7, 19, 2, 3]
attrs: {axes: C}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
x-mixed: &mixed  # everyday, near epsilon, offset, large and zero groups
  normal: [0, 1]
  scale: {N: [1, 1e-13, 1.2, 400, 0, 2]}
  shift: {N: [3, 0, 1016, 0, 0, -1]}
cases:
  # Groups that differ in mean and spread, at lengths around a vector's.
  - &everyday
    name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0]}}}
    matrix: {C: [2, 3, 8, 33, 130]}
  - &single_element
    name: single_element
    shape: [6, 1, 2, 3]
    inputs: {x: {normal: [0, 0.01]}}
  # A spread near epsilon shows its value and its place.
  - &near_epsilon
    name: near_epsilon
    inputs: {x: {normal: [0, 1], scale: {N: [1e-13, 1e-3, 1e-6, 3e-13, 1e-4, 1e-7]}}}
    matrix: {C: [19, 64]}
  # Zero and constant groups, and one far from zero.
  - &flat_groups
    name: flat_groups
    inputs: {x: {normal: [0, 1], scale: {N: [1, 0]}, shift: {N: [0, 0, 100, 100.1, 0, -1234]}}}
    matrix: {C: [19, 64]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
    matrix: {C: [19, 64]}
  - &huge_values
    name: huge_values
    inputs: {x: {normal: [0, 1e6]}}
    matrix: {dtype: [float32, bfloat16]}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1}, value: 30}]}}
    matrix: {C: [17, 131]}
  # Data after a ReLU: half of it is zero.
  - &sparse
    name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
    matrix: {C: [19, 64]}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}}
    matrix: {shape: [[2, 1000, 1, 1], [2, 4099, 1, 1]]}
  # A NaN or an infinity must leave the other groups right.
  - &non_finite
    name: non_finite
    inputs:
      x: {normal: [0, 1], set: [{at: {N: 1, C: 1}, value: nan}, {at: {N: 4, C: 1}, value: inf}]}
  - &two_valued
    name: two_valued
    inputs: {x: {choice: [0.1, 0.1, 0.1, 7.3]}}
    matrix: {C: [19, 64]}
  - &image
    name: image
    inputs: {x: {integers: [0, 255]}}
    matrix: {C: [19, 64]}
  # More terms than float16 can count, each of which a running float32 sum rounds the same way:
  # --tight shows the drift.
  - &long_sum
    name: long_sum
    shape: [2, 70000, 1, 1]
    inputs: {x: {uniform: [0.3, 1], set: [{at: {N: 0, C: 0}, value: 4104}]}}
  # More groups than a 16-bit grid holds. The large suite has this in other layouts.
  - name: many_groups
    shape: [65540, 2]
    inputs: {x: {normal: [1, 1]}}
    layout: NC
  - &epsilons
    name: epsilons
    inputs: {x: {normal: [0, 1], scale: {N: [0.01, 1e-4, 1, 0, 0.003, 3e-4]}}}
    matrix: {epsilon: [1e-3, 1e-6], epsilon_mode: [max_norm, max_square, add]}
  - &modes
    name: modes
    inputs: {x: {normal: [0, 1], scale: {N: [1e-13, 1, 1e-6, 0, 1e-4, 2e-7]}}}
    matrix: {epsilon_mode: [max_square, add]}
  # Codes over the whole range, near the zero point, and at one end.
  - &int8
    name: int8
    matrix:
      x: [random, {name: narrow, integers: [-8, -2]}, {name: high, integers: [107, 127]}]
      C: [1, 5, 67]
    dtype: int8
    quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.0078125, zero_point: 0}}
  - &uint8
    name: uint8
    matrix:
      x: [random, {name: narrow, integers: [118, 124]}, {name: high, integers: [235, 255]}]
      C: [1, 5, 67]
    dtype: uint8
    quantization: {x: {scale: 0.05, zero_point: 121}, y: {scale: 0.0078125, zero_point: 128}}
  # The other ranks and layouts meet all kinds of data in one tensor.
  - name: last_axis
    shape: [6, 2, 3, 19]
    inputs: {x: *mixed}
    matrix: {W: [3, 19, 64, 131]}
    attrs: {axes: W}
    layout: NCHW
  - name: several_axes
    shape: [6, 5, 3, 7]
    inputs: {x: *mixed}
    matrix: {layout: [NCHW, NHWC, NC4HW4], axes: [HW, CHW, H]}
  - name: rank_3
    shape: [6, 3, 19]
    inputs: {x: *mixed}
    matrix: {W: [3, 19, 64, 131]}
    attrs: {axes: W}
    layout: NCW
  - name: rank_3_channels
    shape: [6, 19, 3]
    inputs: {x: *mixed}
    matrix: {layout: [NCW, NWC]}
    layout: NCW
  - name: rank_5
    shape: [6, 5, 2, 3, 4]
    inputs: {x: *mixed}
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
  - {<<: *single_element, layout: NC, shape: [6, 1]}
  - {<<: *near_epsilon, layout: NC, shape: [7, 19]}
  - {<<: *flat_groups, layout: NC, shape: [7, 19]}
  - {<<: *large_values, layout: NC, shape: [7, 19]}
  - {<<: *huge_values, layout: NC, shape: [7, 19]}
  - {<<: *heavy_tail, layout: NC, shape: [7, 19]}
  - {<<: *sparse, layout: NC, shape: [7, 19]}
  - {<<: *ramp, layout: NC, matrix: {shape: [[2, 1000], [2, 4099]]}}
  - {<<: *non_finite, layout: NC, shape: [7, 19]}
  - {<<: *two_valued, layout: NC, shape: [7, 19]}
  - {<<: *image, layout: NC, shape: [7, 19]}
  - {<<: *long_sum, layout: NC, shape: [2, 70000]}
  - {<<: *epsilons, layout: NC, shape: [7, 19]}
  - {<<: *modes, layout: NC, shape: [7, 19]}
  - {<<: *int8, layout: NC, shape: [7, 19]}
  - {<<: *uint8, layout: NC, shape: [7, 19]}
