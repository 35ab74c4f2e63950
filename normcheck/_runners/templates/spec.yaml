# Your own cases: the shapes that your models have. After a change, run `normcheck generate`.
op: layer_norm
shape: [16, 768]
dtype: float32
attrs: {axes: C, epsilon: 1e-5}
data: hard # inputs that are made to expose faults at each shape
matrix: # every combination is a case
  C: [7, 768, 4096]
  gamma+beta: [random, null]
