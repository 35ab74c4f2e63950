# Indices beyond 2^24, which float32 cannot hold.
name: many_elements
op: layer_norm
shape: [131075, 130]
inputs: {x: {normal: [1, 1]}}
