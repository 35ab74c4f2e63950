op: batch_norm
layout: NCHW
shape: [2, 6, 3, 5]
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
  gamma+beta: [random, null]
x-shapes: &shapes [[3, 16, 2, 4], [2, 19, 3, 5]]
x-mixed: &mixed  # everyday, near epsilon, offset, large and zero-variance channels
  x: {normal: [0, 1], scale: {C: [1, 0.003, 1.5, 200, 0.01, 2]}, shift: {C: [3, 0, 1000, 0, 0, -1]}}
  mean: {uniform: [-1, 1], scale: {C: [1, 0.003, 1, 50, 0.01, 1]}, shift: {C: [3, 0, 1000, 0, 0, -1]}}
  var: {uniform: [0.5, 1.5], scale: {C: [1, 1e-5, 2, 4e4, 0, 4]}}
cases:
  # Channel counts and plane sizes on both sides of a vector's length.
  - name: everyday
    matrix:
      shape: [[1, 1, 1, 1], [2, 3, 1, 1], [2, 4, 1, 3], [3, 8, 2, 4], [2, 9, 3, 11], [2, 19, 5, 7], [2, 33, 10, 13], [2, 1030, 1, 2]]
  # A variance near epsilon, or zero, shows epsilon's value and its place.
  - name: near_epsilon
    inputs:
      x: {normal: [0, 0.003]}
      mean: {normal: [0, 0.003]}
      var: {uniform: [5e-6, 2e-5], scale: {C: [1, 0, 0.1, 10]}}
    matrix: {shape: *shapes}
  # A mean far above the spread breaks a scale and shift that are folded in half precision.
  - name: offset
    inputs: {x: {normal: [1000, 4]}, mean: {normal: [1000, 2]}, var: {uniform: [8, 24]}}
    matrix: {shape: *shapes}
  # x - mean is beyond float16's range.
  - name: large_values
    inputs: {x: {normal: [30000, 5000]}, mean: {normal: [-35000, 2000]}, var: {uniform: [2e4, 6e4]}}
    matrix: {shape: *shapes}
  - name: huge_values
    inputs: {x: {normal: [0, 1e6]}, mean: {normal: [0, 1e5]}, var: {uniform: [5e11, 2e12]}}
    matrix: {dtype: [float32, bfloat16]}
  - name: mixed
    inputs: *mixed
    matrix: {shape: [[2, 7, 3, 5], [3, 16, 2, 4], [1, 19, 1, 17], [2, 6, 8, 8]]}
  # A NaN or an infinity must leave the other elements right.
  - name: non_finite
    inputs:
      x:
        normal: [0, 1]
        set: [{at: {N: 1, C: 1, H: 0, W: 1}, value: nan}, {at: {N: 0, C: 4, H: 2, W: 0}, value: inf}]
  # More rows, and a larger plane, than a 16-bit grid holds.
  - name: size_limits
    inputs: {gamma: null, beta: null}
    matrix: {shape: [[65540, 1, 1, 1], [1, 1, 257, 257]]}
  - name: image
    inputs: {x: {integers: [0, 255]}, mean: {normal: [120, 9]}, var: {uniform: [3000, 4000]}}
  - name: signed_parameters
    inputs: {gamma: {choice: [-2.3, -0.4, 0, 0.01, 1.7, 9]}}
    matrix: {beta: [{normal: [0, 10]}, null]}
  - name: identity_parameters
    inputs: {gamma: {constant: 1}, beta: {constant: 0}}
  - name: only_gamma
    inputs: {<<: *mixed, gamma: random, beta: null}
  - name: only_beta
    inputs: {<<: *mixed, gamma: null, beta: random}
  - name: epsilons
    inputs:
      x: {normal: [0, 0.01]}
      mean: {normal: [0, 0.01]}
      var: {uniform: [0.5, 1.5], scale: {C: [1e-3, 1e-6, 1, 0, 1e-4, 1e-5]}}
    matrix: {epsilon: [1e-3, 1e-6]}
  - name: activation
    inputs: *mixed
    matrix: {activation: [relu, leaky_relu, silu]}
  - name: clamp
    attrs: {activation: clamp, activation_args: [-0.25, 1.5]}
    inputs: *mixed
  - name: steep_silu
    attrs: {activation: silu}
    inputs: {x: {normal: [0, 100]}}
  - name: relu6
    attrs: {activation: clamp, activation_args: [0, 6]}
    inputs: {x: {normal: [2, 5]}}
  - name: slope
    attrs: {activation: leaky_relu, activation_args: [0.2]}
    inputs: *mixed
  - name: float32_parameters
    param_dtype: float32
    inputs: *mixed
    matrix: {dtype: [float16, bfloat16]}
  # Codes over the whole range, of which some saturate, and near the zero point.
  - name: int8
    dtype: int8
    quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.04, zero_point: 7}}
    matrix: {x: [random, {name: narrow, integers: [-15, 5]}], C: [7, 16]}
  - name: uint8
    dtype: uint8
    quantization: {x: {scale: 0.05, zero_point: 121}, y: {scale: 0.04, zero_point: 140}}
    matrix: {x: [random, {name: narrow, integers: [111, 131]}], C: [7, 16]}
  # The other ranks and layouts meet all kinds of data in one tensor.
  - {name: rank_2, shape: [5, 19], inputs: *mixed, layout: NC}
  - {name: rank_3, shape: [2, 7, 19], inputs: *mixed, layout: NCW, matrix: {layout: [NCW, NWC]}}
  - name: rank_5
    layout: NCDHW
    shape: [2, 19, 2, 3, 4]
    inputs: *mixed
    matrix: {layout: [NCDHW, NDHWC, NC16DHW16]}
  - name: blocks
    shape: [2, 22, 3, 5]
    inputs: *mixed
    matrix: {layout: [NC8HW8, NC16HW16, NC4HW4-compact, NC8HW8-compact, CHWN], C: [6, 22]}
  - name: to_nhwc
    shape: [2, 22, 3, 5]
    output_layout: NHWC
    inputs: {<<: *mixed, gamma: random, beta: random}
    matrix: {layout: [NCHW, NC4HW4, NC4HW4-compact]}
