op: add_layer_norm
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
  - {<<: *everyday, matrix: {gamma+beta: [null], C: [33]}}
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
  - {<<: *near_epsilon, matrix: {gamma+beta: [null], C: [19]}}
  # A mean far above the spread breaks a one-pass variance, and statistics in half precision.
  - &offset
    name: offset
    inputs:
      x: {normal: [0, 1], scale: {N: [1, 1.5, 1.15]}, shift: {N: [100, 1000, -1016]}}
      residual: {choice: [-4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4]}
    matrix: {C: [19, 64]}
  - {<<: *offset, matrix: {gamma+beta: [null], C: [19]}}
  # bfloat16 has no finer spread than a rare step of one ulp.
  - name: nearly_constant
    shape: [16, 67]
    inputs: {x: {normal: [1016, 1.1], clip: [1016, 1024]}, residual: {constant: 0}}
  - name: far_offset
    inputs: {x: {normal: [10000, 1]}}
    dtype: float32
  # Zero and constant groups have no variance at all.
  - name: flat_groups
    shape: [12, 19]
    inputs:
      x:
        normal: [0, 1]
        scale: {N: [1, 0]}
        shift: {N: [0, 0, 0, 100.1, 0, 1234, 0, -777.7, 0, 0.1, 0, 0]}
      residual: {normal: [0, 1], scale: {N: [1, 0]}}
    matrix: {gamma+beta: [random, null]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
    matrix: {C: [19, 64]}
  - {<<: *large_values, matrix: {gamma+beta: [null], C: [19]}}
  - name: huge_values
    inputs: {x: {normal: [0, 1e6]}}
    matrix: {dtype: [float32, bfloat16]}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1}, value: 30}]}}
    matrix: {C: [17, 131]}
  - {<<: *heavy_tail, matrix: {gamma+beta: [null], C: [17]}}
  # An outlier in front breaks a variance that is shifted by the first element.
  - name: spike_first
    shape: [8, 1000]
    inputs: {x: {normal: [0, 1], scale: {N: [1, 0.5]}, set: [{at: {C: 0}, value: 8000}]}}
    matrix: {gamma+beta: [random, null]}
  # Data after a ReLU: half of it is zero.
  - name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}}
    matrix: {shape: [[2, 1000], [2, 4099]]}
  - {<<: *ramp, matrix: {gamma+beta: [null], shape: [[2, 1000]]}}
  # A NaN or an infinity must leave the other groups right.
  - name: non_finite
    inputs:
      x: {normal: [0, 1], set: [{at: {N: 1, C: 1}, value: nan}, {at: {N: 4, C: 1}, value: inf}]}
  # More terms than float16 can count, each of which a running float32 sum rounds the same way:
  # --tight shows the drift.
  - name: long_sum
    shape: [2, 70000]
    inputs:
      x:
        choice: [-1, 0, 1]
        scale: {N: [0.83, 1]}
        shift: {N: [3, 7.0153]}
        set: [{at: {N: 0, C: 0}, value: 4104}]
      residual: {constant: 0}
      gamma: null
      beta: null
  - name: signed_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {choice: [-2.3, -0.4, 0, 0.01, 1.7, 9]}}
    matrix: {beta: [{normal: [0, 10]}, null]}
  - name: identity_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {constant: 1}, beta: {constant: 0}}
  - name: only_gamma
    inputs: {x: *mixed, gamma: random, beta: null}
  - name: only_beta
    inputs: {x: *mixed, gamma: null, beta: random}
  - &epsilons
    name: epsilons
    inputs:
      x: {normal: [0, 1], scale: {N: [0.03, 0.001, 1, 0.0003, 0.01, 0.003]}}
      residual: {normal: [0, 0.0003]}
    matrix: {epsilon: [1e-3, 1e-6]}
  - {<<: *epsilons, matrix: {gamma+beta: [null], epsilon: [0.001]}}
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
