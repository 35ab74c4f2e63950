op: add_rms_norm
layout: NC
shape: [7, 19]
attrs: {axes: C}
matrix:
  dtype: [float32, float16, bfloat16]
x-mixed: &mixed  # everyday, near epsilon, offset, large and zero groups
  normal: [0, 1]
  scale: {N: [1, 0.003, 1.2, 400, 0, 2]}
  shift: {N: [3, 0, 1016, 0, 0, -1]}
x-mixed-residual: &mixed_residual {normal: [0, 1], scale: {N: [1, 0.003, 0.25, 1, 0, 1]}}
cases:
  # Groups that differ in mean and spread, at lengths around a vector's.
  - &everyday
    name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0]}}}
    matrix: {C: [3, 8, 33, 130]}
  - {<<: *everyday, matrix: {gamma: [null], C: [33]}}
  - name: single_element
    shape: [6, 1]
    inputs: {x: {normal: [0, 0.01]}, residual: {constant: 0}}
  # A spread near epsilon shows its value and its place.
  - &near_epsilon
    name: near_epsilon
    inputs:
      x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}
      residual: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}
    matrix: {C: [19, 64]}
  - {<<: *near_epsilon, matrix: {gamma: [null], C: [19]}}
  # Zero and constant groups, and one far from zero.
  - name: flat_groups
    inputs:
      x: {normal: [0, 1], scale: {N: [1, 0]}, shift: {N: [0, 0, 100, 100.1, 0, -1234]}}
      residual: {normal: [0, 1], scale: {N: [1, 0]}}
    matrix: {gamma: [random, null]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
    matrix: {C: [19, 64]}
  - {<<: *large_values, matrix: {gamma: [null], C: [19]}}
  - name: huge_values
    inputs: {x: {normal: [0, 1e6]}}
    matrix: {dtype: [float32, bfloat16]}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1}, value: 30}]}}
    matrix: {C: [17, 131]}
  - {<<: *heavy_tail, matrix: {gamma: [null], C: [17]}}
  # Data after a ReLU: half of it is zero.
  - name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}}
    matrix: {shape: [[2, 1000], [2, 4099]]}
  - {<<: *ramp, matrix: {gamma: [null], shape: [[2, 1000]]}}
  # A NaN or an infinity must leave the other groups right.
  - name: non_finite
    inputs:
      x: {normal: [0, 1], set: [{at: {N: 1, C: 1}, value: nan}, {at: {N: 4, C: 1}, value: inf}]}
  # More terms than float16 can count, each of which a running float32 sum rounds the same way:
  # --tight shows the drift.
  - name: long_sum
    shape: [2, 70000]
    inputs:
      x: {uniform: [0.3, 1], set: [{at: {N: 0, C: 0}, value: 4104}]}
      residual: {constant: 0}
      gamma: null
  - name: signed_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {choice: [-2.3, -0.4, 0, 0.01, 1.7, 9]}}
  - name: identity_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {constant: 1}}
  - &epsilons
    name: epsilons
    inputs:
      x: {normal: [0, 1], scale: {N: [0.03, 0.001, 1, 0.0003, 0.01, 0.003]}}
      residual: {normal: [0, 0.0003]}
    matrix: {epsilon: [1e-3, 1e-6]}
  - {<<: *epsilons, matrix: {gamma: [null], epsilon: [0.001]}}
  # Gemma's 1 + gamma.
  - name: gamma_offset
    inputs: {x: *mixed, gamma: {normal: [0, 0.3]}}
    matrix: {C: [19, 64]}
    attrs: {gamma_offset: 1}
  - name: several_axes
    shape: [6, 5, 3, 7]
    inputs: {x: *mixed, residual: *mixed_residual}
    matrix: {layout: [NCHW, NHWC, NC4HW4], axes: [C, HW]}
    layout: NCHW
  - name: rank_3
    shape: [6, 3, 19]
    inputs: {x: *mixed, residual: *mixed_residual}
    matrix: {W: [19, 64]}
    attrs: {axes: W}
    layout: NCW
  - name: rank_5
    shape: [6, 5, 2, 3, 4]
    inputs: {x: *mixed, residual: *mixed_residual}
    matrix: {layout: [NCDHW, NDHWC]}
    layout: NCDHW
  - name: blocks
    shape: [6, 19, 2, 3]
    inputs: {x: *mixed, residual: *mixed_residual}
    matrix: {layout: [NC8HW8, NC4HW4-compact]}
    layout: NC8HW8
  - name: rank_1
    shape: [19]
    inputs: {x: {normal: [3, 1]}}
    layout: C
