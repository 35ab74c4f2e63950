# Few rows, as the interpreter takes some milliseconds for each.
data: hard
cases:
  - name: rms_norm
    op: rms_norm
    shape: [9, 4096]
    attrs: {epsilon: 1e-6}
    matrix: {dtype: [float32, float16, bfloat16], C: [37, 4096, 5120], gamma_offset: [0, 1]}
  - name: rms_norm_backward
    op: rms_norm_backward
    shape: [9, 4096]
    attrs: {epsilon: 1e-6}
    matrix: {dtype: [float32, float16, bfloat16], C: [37, 5120], gamma_offset: [0, 1]}
  - name: group_norm
    op: group_norm
    shape: [2, 20, 4, 4]
    attrs: {groups: 5}
    matrix: {dtype: [float32, float16, bfloat16]}
  - name: group_norm_backward
    op: group_norm_backward
    shape: [2, 20, 4, 4]
    attrs: {groups: 5}
    matrix: {dtype: [float32, float16]}
