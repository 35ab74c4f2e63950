# Your own cases: the shapes and the data that your models have.
op: layer_norm
layout: NC
shape: [4, 64]
dtype: float32
attrs: {axes: C, epsilon: 1e-5}
matrix: # every combination is a case
  C: [7, 64, 768]
cases:
  - name: plain # an input left out gets seeded random data
  - name: no-affine
    inputs: {gamma: null, beta: null}
  - name: offset # a mean far from zero finds a variance taken in one pass
    inputs: {x: {normal: [300, 1]}}
  - name: faint # a variance below epsilon finds a misplaced epsilon
    inputs: {x: {normal: [0, 0.001]}}
