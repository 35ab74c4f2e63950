# At the default alpha, values near 100 make the window matter as alpha 1 does for values near 1.
op: lrn
layout: NCHW
shape: [2, 11, 3, 4]
attrs: {size: 5}
inputs: {x: {normal: [0, 100]}}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
cases:
  # Odd and even windows, some of them wider than C.
  - name: windows
    matrix: {size: [1, 2, 3, 4, 5, 9], C: [3, 8, 19]}
  - name: channels
    matrix: {C: [1, 33, 130]}
  - name: small_values
    inputs: {x: {normal: [0, 1], scale: {W: [1, 0, 0.003, 10]}}}
  - name: offset
    inputs: {x: {normal: [100, 1]}}
    matrix: {size: [3, 5]}
  # Squares beyond float16's range.
  - name: large_values
    inputs: {x: {normal: [0, 400], scale: {N: [1, 20]}}}
  # A sliding sum cancels once this channel has left the window.
  - name: loud_channel
    inputs: {x: {normal: [0, 1], scale: {C: [1, 1e4, 1, 1, 1, 1, 1, 1, 1, 1, 1]}}}
    matrix: {alpha: [1e-4, 1]}
  # A NaN or an infinity must leave the other windows right.
  - name: non_finite
    inputs:
      x:
        normal: [0, 100]
        set: [{at: {N: 1, C: 1, H: 0, W: 1}, value: nan}, {at: {N: 0, C: 4, H: 2, W: 0}, value: inf}]
  - name: size_limits
    matrix: {shape: [[1, 2, 257, 257], [2, 2050, 1, 1]]}
  - name: strong
    attrs: {alpha: 1}
    inputs: {x: {normal: [0.5, 1]}}
    matrix: {size: [2, 3, 5], C: [3, 19]}
  - name: attributes
    attrs: {alpha: 0.3}
    inputs: {x: {normal: [0.5, 2]}}
    matrix: {beta: [0.5, 0.6, 1], bias: [2, 1e-3]}
  # torch centres an even window on the later of its two middle channels.
  - name: before
    attrs: {size: 4}
    matrix: {before: [0, 2]}
  - {name: rank_2, layout: NC, shape: [5, 19], matrix: {size: [2, 5]}}
  - {name: rank_3, layout: NCW, shape: [2, 7, 19], matrix: {size: [2, 5], layout: [NCW, NWC]}}
  - {name: rank_5, layout: NCDHW, shape: [2, 7, 5, 3, 4], matrix: {size: [2, 5], layout: [NCDHW, NDHWC]}}
  - {name: blocks, shape: [2, 22, 3, 5], matrix: {size: [2, 5], layout: [NC8HW8, NC4HW4-compact]}}
