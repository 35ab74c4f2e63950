op: batch_norm_train
layout: NCHW
shape: [2, 6, 3, 5]
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC]
x-mixed: &mixed  # everyday, near epsilon, offset, large and zero groups
  normal: [0, 1]
  scale: {C: [1, 0.003, 1.2, 400, 0, 2]}
  shift: {C: [3, 0, 1016, 0, 0, -1]}
cases:
  # Groups that differ in mean and spread, at lengths around a vector's.
  - &everyday
    name: everyday
    inputs: {x: {normal: [0, 1], scale: {C: [1, 3, 0.5, 2]}, shift: {C: [3, -1, 0]}}}
    matrix: {shape: [[1, 8, 2, 4], [2, 9, 3, 5], [2, 19, 5, 7], [4, 33, 4, 8]]}
  - {<<: *everyday, matrix: {gamma+beta: [null], shape: [[2, 19, 5, 7]]}}
  # A spread near epsilon shows its value and its place.
  - &near_epsilon
    name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {C: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {shape: [[3, 6, 1, 7]]}
  - {<<: *near_epsilon, matrix: {gamma+beta: [null], shape: [[3, 6, 1, 7]]}}
  # A mean far above the spread breaks a one-pass variance, and statistics in half precision.
  - &offset
    name: offset
    inputs: {x: {normal: [0, 1], scale: {C: [1, 1.5, 1.15]}, shift: {C: [100, 1000, -1016]}}}
    matrix: {shape: [[3, 6, 1, 7]]}
  - {<<: *offset, matrix: {gamma+beta: [null], shape: [[3, 6, 1, 7]]}}
  # bfloat16 has no finer spread than a rare step of one ulp.
  - name: nearly_constant
    shape: [3, 14, 3, 7]
    inputs: {x: {normal: [1016, 1.1], clip: [1016, 1024]}}
  - name: far_offset
    inputs: {x: {normal: [10000, 1]}}
    dtype: float32
  # Zero and constant groups have no variance at all.
  - name: flat_groups
    shape: [2, 12, 3, 5]
    inputs:
      x:
        normal: [0, 1]
        scale: {C: [1, 0]}
        shift: {C: [0, 0, 0, 100.1, 0, 1234, 0, -777.7, 0, 0.1, 0, 0]}
    matrix: {gamma+beta: [random, null]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {C: [1, 20]}}}
    matrix: {shape: [[3, 6, 1, 7]]}
  - {<<: *large_values, matrix: {gamma+beta: [null], shape: [[3, 6, 1, 7]]}}
  - name: huge_values
    inputs: {x: {normal: [0, 1e6]}}
    matrix: {dtype: [float32, bfloat16]}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {C: 0, N: -1, H: -1, W: -1}, value: 30}]}}
    matrix: {shape: [[1, 7, 1, 17]]}
  - {<<: *heavy_tail, matrix: {gamma+beta: [null], shape: [[1, 7, 1, 17]]}}
  # An outlier in front breaks a variance that is shifted by the first element.
  - name: spike_first
    shape: [4, 8, 10, 25]
    inputs:
      x: {normal: [0, 1], scale: {C: [1, 0.5]}, set: [{at: {N: 0, H: 0, W: 0}, value: 8000}]}
    matrix: {gamma+beta: [random, null]}
  # Data after a ReLU: half of it is zero.
  - name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}}
    matrix: {shape: [[5, 3, 8, 25], [3, 2, 35, 39]]}
  - {<<: *ramp, matrix: {gamma+beta: [null], shape: [[5, 3, 8, 25]]}}
  # A NaN or an infinity must leave the other groups right.
  - name: non_finite
    inputs:
      x:
        normal: [0, 1]
        set: [{at: {C: 1, N: 1, H: 0, W: 1}, value: nan}, {at: {C: 4, N: 1, H: 0, W: 1}, value: inf}]
  # More terms than float16 can count, each of which a running float32 sum rounds the same way:
  # --tight shows the drift.
  - name: long_sum
    shape: [10, 2, 70, 100]
    inputs:
      x:
        choice: [-1, 0, 1]
        scale: {C: [0.83, 1]}
        shift: {C: [3, 7.0153]}
        set: [{at: {C: 0, N: 0, H: 0, W: 0}, value: 4104}]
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
    inputs: {x: {normal: [0, 1], scale: {C: [0.03, 0.001, 1, 0.0003, 0.01, 0.003]}}}
    matrix: {epsilon: [0.001]}
  - {<<: *epsilons, matrix: {gamma+beta: [null], epsilon: [0.001]}}
  - name: torch_convention
    inputs: {x: {normal: [2, 3]}}
    matrix: {shape: [[2, 5, 1, 2], [2, 19, 3, 5]]}
    attrs: {momentum: 0.1, momentum_weighs: new, running_variance: unbiased}
  - name: torch_convention_hard
    inputs: {x: *mixed}
    matrix: {shape: [[3, 6, 1, 7], [2, 12, 4, 8]], gamma+beta: [random, null]}
    attrs: {momentum: 0.1, momentum_weighs: new, running_variance: unbiased}
  - name: momentum
    shape: [2, 5, 1, 3]
    inputs: {x: {normal: [2, 3]}}
    matrix: {momentum: [0, 0.99]}
  - name: float32_parameters
    inputs: {x: *mixed}
    matrix: {dtype: [float16, bfloat16]}
    param_dtype: float32
  # The other ranks and layouts meet all kinds of data in one tensor.
  - name: rank_2
    shape: [19, 6]
    inputs: {x: *mixed}
    layout: NC
  - name: rank_3
    shape: [2, 12, 19]
    inputs: {x: *mixed}
    matrix: {layout: [NCW, NWC]}
    layout: NCW
  - name: rank_5
    shape: [2, 12, 2, 3, 4]
    inputs: {x: *mixed}
    matrix: {layout: [NCDHW, NDHWC, NC16DHW16]}
    layout: NCDHW
  - name: blocks
    shape: [2, 24, 3, 5]
    inputs: {x: *mixed}
    matrix: {layout: [NC4HW4, NC8HW8-compact]}
