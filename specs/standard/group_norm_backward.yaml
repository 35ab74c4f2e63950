op: group_norm_backward
layout: NCHW
shape: [7, 6, 2, 5]
attrs: {groups: 2}
inputs: {dy: {normal: [0.5, 1]}}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC]
x-mixed: &mixed  # everyday, near epsilon, offset, large and zero groups
  normal: [0, 1]
  scale: {N: [1, 0.003, 1.2, 400, 0, 2]}
  shift: {N: [3, 0, 20, 0, 0, -1]}
cases:
  # Groups that differ in mean and spread, at lengths around a vector's.
  - &everyday
    name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0], C: [0, 2, -1]}}}
    matrix: {shape: [[3, 8, 2, 4], [2, 10, 3, 11], [2, 38, 5, 7], [1, 32, 4, 4]]}
  - {<<: *everyday, matrix: {gamma: [null], shape: [[2, 38, 5, 7]]}}
  # A spread near epsilon shows its value and its place.
  - &near_epsilon
    name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {shape: [[6, 6, 1, 7]]}
  - {<<: *near_epsilon, matrix: {gamma: [null], shape: [[6, 6, 1, 7]]}}
  # A mean far above the spread breaks a one-pass variance, and statistics in half precision.
  - &offset
    name: offset
    inputs: {x: {normal: [0, 1.5], shift: {N: [100, -30, 200]}}}
    matrix: {shape: [[6, 6, 1, 7]]}
  - {<<: *offset, matrix: {gamma: [null], shape: [[6, 6, 1, 7]]}}
  # bfloat16 has no finer spread than a rare step of one ulp.
  - name: nearly_constant
    shape: [8, 6, 3, 7]
    inputs: {x: {normal: [1016, 1.1], clip: [1016, 1024]}, gamma: null}
  # Zero and constant groups have no variance at all.
  - name: flat_groups
    shape: [12, 6, 2, 5]
    inputs: {x: {normal: [0, 1], scale: {N: [1, 0]}, shift: {N: [0, 0, 0, 0.7, 0, 0]}}}
    matrix: {gamma: [random, null]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
    matrix: {shape: [[6, 6, 1, 7]]}
  - {<<: *large_values, matrix: {gamma: [null], shape: [[6, 6, 1, 7]]}}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1, H: -1, W: -1}, value: 30}]}}
    matrix: {shape: [[2, 2, 1, 17]]}
  - {<<: *heavy_tail, matrix: {gamma: [null], shape: [[2, 2, 1, 17]]}}
  # Data after a ReLU: half of it is zero.
  - name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}, dy: {ramp: [-1, 3]}}
    matrix: {shape: [[2, 10, 8, 25], [1, 6, 35, 39]]}
  - {<<: *ramp, matrix: {gamma: [null], shape: [[2, 10, 8, 25]]}}
  # A NaN or an infinity must leave the other groups right.
  - name: non_finite
    inputs:
      x:
        normal: [0, 1]
        set: [{at: {N: 1, C: 1, H: 0, W: 1}, value: nan}, {at: {N: 4, C: 1, H: 0, W: 1}, value: inf}]
      gamma: null
  # Parameter gradients whose many addends share a sign stall in a narrow accumulator.
  - name: tall_batch
    shape: [150, 4, 4, 5]
    inputs:
      x: {normal: [0, 0.3], shift: {W: [2, -1, 1, -2, 3]}}
      dy: {normal: [1, 0.3], shift: {W: [1, -1, 0.5, -1, 2]}}
      gamma: random
  - name: signed_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {choice: [-2.3, -0.4, 0, 0.01, 1.7, 9]}}
  - name: identity_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {constant: 1}}
  - &epsilons
    name: epsilons
    inputs: {x: {normal: [0, 1], scale: {N: [0.03, 0.001, 1, 0.0003, 0.01, 0.003]}}}
    matrix: {epsilon: [0.001]}
  - {<<: *epsilons, matrix: {gamma: [null], epsilon: [0.001]}}
  - name: float32_parameters
    inputs: {x: *mixed, gamma: random}
    matrix: {dtype: [float16, bfloat16]}
    param_dtype: float32
  - name: groups
    shape: [2, 48, 3, 5]
    inputs: {x: {normal: [0, 1], shift: {C: [3, -1, 0, 1, 5]}}}
    matrix: {groups: [1, 16, 48]}
  # The other ranks and layouts meet all kinds of data in one tensor.
  - name: rank_2
    shape: [6, 38]
    inputs: {x: *mixed}
    layout: NC
  - name: rank_3
    shape: [6, 10, 19]
    inputs: {x: *mixed}
    matrix: {layout: [NCW, NWC]}
    layout: NCW
  - name: rank_5
    shape: [6, 10, 2, 3, 4]
    inputs: {x: *mixed}
    matrix: {layout: [NCDHW, NDHWC, NC16DHW16]}
    layout: NCDHW
  - name: blocks
    shape: [6, 22, 3, 5]
    inputs: {x: *mixed}
    matrix: {layout: [NC4HW4, NC8HW8-compact]}
