op: group_norm
layout: NCHW
shape: [7, 6, 2, 5]
attrs: {groups: 2}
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
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0], C: [0, 2, -1]}}}
    matrix:
      gamma+beta: [null]
      shape: [[2, 2, 1, 2], [2, 6, 1, 1], [3, 8, 2, 4], [2, 10, 3, 11], [2, 38, 5, 7], [1, 32, 4, 4]]
  - <<: *everyday
    matrix: {gamma+beta: [random], shape: [[3, 8, 2, 4], [2, 10, 3, 11], [2, 38, 5, 7]]}
  # A spread near epsilon shows its value and its place.
  - &near_epsilon
    name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {gamma+beta: [null], shape: [[6, 6, 1, 7], [6, 16, 2, 4]]}
  - {<<: *near_epsilon, matrix: {gamma+beta: [random], shape: [[6, 6, 1, 7]]}}
  # A mean far above the spread breaks a one-pass variance, and statistics in half precision.
  - &offset
    name: offset
    inputs: {x: {normal: [0, 1], scale: {N: [1, 1.5, 1.15]}, shift: {N: [100, 1000, -1016]}}}
    matrix: {gamma+beta: [null], shape: [[6, 6, 1, 7], [6, 16, 2, 4]]}
  - {<<: *offset, matrix: {gamma+beta: [random], shape: [[6, 6, 1, 7]]}}
  # bfloat16 has no finer spread than a rare step of one ulp.
  - name: nearly_constant
    shape: [8, 6, 3, 7]
    inputs: {x: {normal: [1016, 1.1], clip: [1016, 1024]}}
  - name: far_offset
    inputs: {x: {normal: [10000, 1]}}
    dtype: float32
  # Zero and constant groups have no variance at all.
  - name: flat_groups
    shape: [12, 6, 2, 5]
    inputs:
      x:
        normal: [0, 1]
        scale: {N: [1, 0]}
        shift: {N: [0, 0, 0, 100.1, 0, 1234, 0, -777.7, 0, 0.1, 0, 0]}
  # Squares and sums beyond float16's range.
  - &large_values
    name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
    matrix: {gamma+beta: [null], shape: [[6, 6, 1, 7], [6, 16, 2, 4]]}
  - {<<: *large_values, matrix: {gamma+beta: [random], shape: [[6, 6, 1, 7]]}}
  - name: huge_values
    inputs: {x: {normal: [0, 1e6]}}
    matrix: {dtype: [float32, bfloat16]}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - &heavy_tail
    name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1, H: -1, W: -1}, value: 30}]}}
    matrix: {gamma+beta: [null], shape: [[2, 2, 1, 17], [2, 6, 5, 9]]}
  - {<<: *heavy_tail, matrix: {gamma+beta: [random], shape: [[2, 2, 1, 17]]}}
  # An outlier in front breaks a variance that is shifted by the first element.
  - name: spike_first
    shape: [4, 4, 20, 25]
    inputs:
      x: {normal: [0, 1], scale: {N: [1, 0.5]}, set: [{at: {C: 0, H: 0, W: 0}, value: 8000}]}
  # Data after a ReLU: half of it is zero.
  - name: sparse
    inputs: {x: {normal: [0, 1], clip: [0, 100]}}
  # Long groups whose parts all differ, beyond one tile.
  - &ramp
    name: ramp
    inputs: {x: {ramp: [-1, 5]}}
    matrix: {gamma+beta: [null], shape: [[2, 10, 8, 25], [1, 6, 35, 39]]}
  - {<<: *ramp, matrix: {gamma+beta: [random], shape: [[1, 6, 35, 39]]}}
  # A NaN or an infinity must leave the other groups right.
  - name: non_finite
    inputs:
      x:
        normal: [0, 1]
        set: [{at: {N: 1, C: 1, H: 0, W: 1}, value: nan}, {at: {N: 4, C: 1, H: 0, W: 1}, value: inf}]
  - name: two_valued
    inputs: {x: {choice: [0.1, 0.1, 0.1, 7.3]}, gamma: null, beta: null}
  # More terms than float16 can count, each of which a running float32 sum rounds the same way:
  # --tight shows the drift.
  - name: long_sum
    shape: [2, 2, 125, 280]
    inputs:
      x:
        choice: [-1, 0, 1]
        scale: {N: [0.83, 1]}
        shift: {N: [3, 7.0153]}
        set: [{at: {N: 0, C: 0, H: 0, W: 0}, value: 4104}]
      gamma: null
      beta: null
    attrs: {groups: 1}
  # More groups than a 16-bit grid holds. The large suite has this in other layouts.
  - name: many_groups
    shape: [32770, 2, 1, 2]
    inputs: {x: {normal: [1, 1]}, gamma: null, beta: null}
    layout: NCHW
  - name: signed_parameters
    inputs:
      x: {normal: [1, 2], scale: {N: [1, 1, 3000]}}
      gamma: {choice: [-2.3, -0.4, 0, 0.01, 1.7, 9]}
    matrix: {beta: [{normal: [0, 10]}, null]}
  - name: identity_parameters
    inputs: {x: {normal: [1, 2]}, gamma: {constant: 1}, beta: {constant: 0}}
  - name: only_gamma
    inputs: {x: *mixed, gamma: random, beta: null}
  - name: only_beta
    inputs: {x: *mixed, gamma: null, beta: random}
  - &epsilons
    name: epsilons
    inputs: {x: {normal: [0, 1], scale: {N: [0.03, 0.001, 1, 0.0003, 0.01, 0.003]}}}
    matrix: {gamma+beta: [null], epsilon: [1e-3, 1e-6]}
  - {<<: *epsilons, matrix: {gamma+beta: [random], epsilon: [0.001]}}
  - name: activation
    inputs: {x: *mixed}
    matrix: {activation: [relu, leaky_relu, silu]}
  # exp overflows float32 beyond 88.
  - name: steep_silu
    inputs: {gamma: {constant: 100}, beta: null}
    attrs: {activation: silu}
  - name: clamp
    inputs: {x: *mixed}
    attrs: {activation: clamp, activation_args: [-0.25, 1.5]}
  - name: slope
    inputs: {x: *mixed}
    attrs: {activation: leaky_relu, activation_args: [0.2]}
  # From one group to one for each channel, with three channels a group among them.
  - name: groups
    shape: [2, 48, 2, 3]
    inputs: {x: {normal: [0, 1], shift: {C: [3, -1, 0, 1, 5]}}}
    matrix: {groups: [1, 3, 16, 48]}
  # The other ranks and layouts meet all kinds of data in one tensor.
  - name: rank_2
    shape: [6, 38]
    inputs: {x: *mixed, gamma: random, beta: random}
    layout: NC
  - name: rank_3
    shape: [6, 10, 19]
    inputs: {x: *mixed}
    matrix: {layout: [NCW, NWC]}
    layout: NCW
  - name: rank_5
    shape: [6, 10, 2, 3, 4]
    inputs: {x: *mixed, gamma: random, beta: random}
    matrix: {layout: [NCDHW, NDHWC, NC16DHW16]}
    layout: NCDHW
  - name: blocks
    shape: [6, 22, 3, 5]
    inputs: {x: *mixed}
    matrix: {layout: [NC8HW8, NC16HW16, NC4HW4-compact, NC8HW8-compact]}
  - name: blocks_offset
    shape: [6, 6, 3, 7]
    inputs: {x: {normal: [1016, 1.1], clip: [1016, 1024]}}
    matrix: {layout: [NC8HW8, NC16HW16, NC4HW4-compact, NC8HW8-compact]}
  - name: to_nhwc
    shape: [6, 22, 3, 5]
    inputs: {x: *mixed, gamma: random, beta: random}
    matrix: {layout: [NC4HW4, NC4HW4-compact, NC8HW8-compact], C: [6, 16, 22]}
    output_layout: NHWC
