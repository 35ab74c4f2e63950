# The layouts of MindSpore Lite's instance norm kernel. Upstream has no cases: these put the
# channel count on both sides of a block of 4 or 8, and of the 8 channels that a thread takes.
op: instance_norm
layout: NCHW
shape: [2, 8, 3, 5]
dtype: float32
inputs:
  # Each channel and each image has statistics of its own, so that a neighbour's will not do.
  x: {normal: [0, 1], scale: {C: [1, 2, 1.5]}, shift: {N: [0, 0.25], C: [0, 0.5, -0.5, 0.25, -0.25]}}
matrix:
  C: [1, 3, 4, 5, 7, 8, 9, 16, 19, 33]
cases:
  - name: plain
  - name: padded    # the last block is filled up with zeros
    matrix: {layout: [NC4HW4, NC8HW8]}
  - name: compact   # the last block is narrower, and the output is NHWC
    output_layout: NHWC
    matrix: {layout: [NC4HW4-compact, NC8HW8-compact]}
