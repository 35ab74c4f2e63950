op: rms_norm
layout: NCHW
shape: [7, 19, 2, 3]
attrs: {axes: C}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
  gamma: [random, null]
x-mixed: &mixed  # everyday, near epsilon, offset, large and zero groups
  normal: [0, 1]
  scale: {N: [1, 0.003, 1.2, 400, 0, 2]}
  shift: {N: [3, 0, 1016, 0, 0, -1]}
cases:
  # Groups that differ in mean and spread, at lengths around a vector's.
  - &everyday
    name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0]}}}
    matrix: {gamma: [null], C: [2, 3, 8, 33, 130]}
  - {<<: *everyday, matrix: {gamma: [random], C: [8, 33, 130]}}
  - &single_element
    name: single_element
    shape: [6, 1, 2, 3]
    inputs: {x: {normal: [0, 0.01]}}
  # A spread near epsilon shows its value and its place.
  - &near_epsilon
    name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {gamma: [null], C: [19, 64]}
  - {<<: *near_epsilon, matrix: {gamma: [random], C: [19]}}
  # Zero and constant groups, and one far from zero.
  - &flat_groups
    name: flat_groups
    inputs: {x: {normal: [0, 1], scale: {N: [1, 0]}, shift: {N: [0, 0, 100, 100.1, 0, -1234]}}}
    matrix: {C: [19, 64]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
    matrix: {gamma: [null], C: [19, 64]}
  - {<<: *large_values, matrix: {gamma: [random], C: [19]}}
  - &huge_values
    name: huge_values
    inputs: {x: {normal: [0, 1e6]}}
    matrix: {dtype: [float32, bfloat16]}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1}, value: 30}]}}
    matrix: {gamma: [null], C: [17, 131]}
  - {<<: *heavy_tail, matrix: {gamma: [random], C: [17]}}
  # Data after a ReLU: half of it is zero.
  - &sparse
    name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}}
    matrix: {gamma: [null], shape: [[2, 1000, 1, 1], [2, 4099, 1, 1]]}
  - {<<: *ramp, matrix: {gamma: [random], shape: [[2, 4099, 1, 1]]}}
  # A NaN or an infinity must leave the other groups right.
  - &non_finite
    name: non_finite
    inputs:
      x: {normal: [0, 1], set: [{at: {N: 1, C: 1}, value: nan}, {at: {N: 4, C: 1}, value: inf}]}
  - &two_valued
    name: two_valued
    inputs: {x: {choice: [0.1, 0.1, 0.1, 7.3]}, gamma: null}
    matrix: {C: [19, 64]}
  - &image
    name: image
    inputs: {x: {integers: [0, 255]}, gamma: null}
    matrix: {C: [19, 64]}
  # More terms than float16 can count, each of which a running float32 sum rounds the same way:
  # --tight shows the drift.
  - &long_sum
    name: long_sum
    shape: [2, 70000, 1, 1]
    inputs: {x: {uniform: [0.3, 1], set: [{at: {N: 0, C: 0}, value: 4104}]}, gamma: null}
  # More groups than a 16-bit grid holds. The large suite has this in other layouts.
  - name: many_groups
    shape: [65540, 2]
    inputs: {x: {normal: [1, 1]}, gamma: null}
    layout: NC
  - &signed_parameters
    name: signed_parameters
    inputs:
      x: {normal: [1, 2], scale: {N: [1, 1, 3000]}}
      gamma: {choice: [-2.3, -0.4, 0, 0.01, 1.7, 9]}
  - &identity_parameters
    name: identity_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {constant: 1}}
  - &epsilons
    name: epsilons
    inputs: {x: {normal: [0, 1], scale: {N: [0.03, 0.001, 1, 0.0003, 0.01, 0.003]}}}
    matrix: {gamma: [null], epsilon: [1e-3, 1e-6]}
  - {<<: *epsilons, matrix: {gamma: [random], epsilon: [0.001]}}
  # Gemma's 1 + gamma.
  - &gamma_offset
    name: gamma_offset
    inputs: {x: *mixed, gamma: {normal: [0, 0.3]}}
    matrix: {C: [19, 64]}
    attrs: {gamma_offset: 1}
  # A scaled 8-bit output, whose largest values saturate.
  - &int8_output
    name: int8_output
    inputs: {x: {normal: [0.5, 1]}}
    matrix: {C: [19, 256]}
    output_dtype: int8
    quantization: {y: {scale: 0.02}}
  - &float8_output
    name: float8_output
    inputs: {x: {normal: [0.5, 1]}}
    matrix: {output_dtype: [float8_e4m3fn, float8_e5m2]}
    quantization: {y: {scale: 0.005}}
  # The other ranks and layouts meet all kinds of data in one tensor.
  - name: last_axis
    shape: [6, 2, 3, 19]
    inputs: {x: *mixed}
    matrix: {W: [3, 19, 64, 131]}
    attrs: {axes: W}
    layout: NCHW
  - name: several_axes
    shape: [6, 5, 3, 7]
    inputs: {x: *mixed, gamma: random}
    matrix: {layout: [NCHW, NHWC, NC4HW4], axes: [HW, CHW, H]}
  - name: rank_3
    shape: [6, 3, 19]
    inputs: {x: *mixed}
    matrix: {W: [3, 19, 64, 131]}
    attrs: {axes: W}
    layout: NCW
  - name: rank_3_channels
    shape: [6, 19, 3]
    inputs: {x: *mixed, gamma: random}
    matrix: {layout: [NCW, NWC]}
    layout: NCW
  - name: rank_5
    shape: [6, 5, 2, 3, 4]
    inputs: {x: *mixed, gamma: random}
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
  - {<<: *everyday, layout: NC, shape: [7, 19], matrix: {gamma: [random], C: [8, 33, 130]}}
  - {<<: *single_element, layout: NC, shape: [6, 1]}
  - {<<: *near_epsilon, layout: NC, shape: [7, 19]}
  - {<<: *near_epsilon, layout: NC, shape: [7, 19], matrix: {gamma: [random], C: [19]}}
  - {<<: *flat_groups, layout: NC, shape: [7, 19]}
  - {<<: *large_values, layout: NC, shape: [7, 19]}
  - {<<: *large_values, layout: NC, shape: [7, 19], matrix: {gamma: [random], C: [19]}}
  - {<<: *huge_values, layout: NC, shape: [7, 19]}
  - {<<: *heavy_tail, layout: NC, shape: [7, 19]}
  - {<<: *heavy_tail, layout: NC, shape: [7, 19], matrix: {gamma: [random], C: [17]}}
  - {<<: *sparse, layout: NC, shape: [7, 19]}
  - {<<: *ramp, layout: NC, matrix: {gamma: [null], shape: [[2, 1000], [2, 4099]]}}
  - {<<: *ramp, layout: NC, matrix: {gamma: [random], shape: [[2, 4099]]}}
  - {<<: *non_finite, layout: NC, shape: [7, 19]}
  - {<<: *two_valued, layout: NC, shape: [7, 19]}
  - {<<: *image, layout: NC, shape: [7, 19]}
  - {<<: *long_sum, layout: NC, shape: [2, 70000]}
  - {<<: *signed_parameters, layout: NC, shape: [7, 19]}
  - {<<: *identity_parameters, layout: NC, shape: [7, 19]}
  - {<<: *epsilons, layout: NC, shape: [7, 19]}
  - {<<: *epsilons, layout: NC, shape: [7, 19], matrix: {gamma: [random], epsilon: [0.001]}}
  - {<<: *gamma_offset, layout: NC, shape: [7, 19]}
  - {<<: *int8_output, layout: NC, shape: [7, 19]}
  - {<<: *float8_output, layout: NC, shape: [7, 19]}
