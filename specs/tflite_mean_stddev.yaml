# The mean-stddev normalization tests of TensorFlow Lite's GPU delegate, with their vectors,
# closed-form answers and tolerances. Upstream runs each on a two-step and a single-step kernel;
# the built-in single-step one is `--impl numpy --impl-option variance=one-pass`.
#
# The closed forms ignore epsilon, so a sound kernel uses nearly all of some of these tolerances.
op: mean_stddev_norm
layout: BHWC
shape: [1, 1, 2, 4]
attrs: {axes: C, epsilon: 1e-8}
matrix:
  dtype: [float32, float16]

# A row is [mean - 2 diff, mean - diff, mean + diff, mean + 2 diff]. Its answer is all zeros for
# diff = 0, and otherwise -sqrt(1.6), -sqrt(0.4), sqrt(0.4), sqrt(1.6).
x-zeros: &zeros [0, 0, 0, 0]
x-roots: &roots [-1.2649110640673518, -0.6324555320336759, 0.6324555320336759, 1.2649110640673518]
x-flat: &flat
  expected: {y: {values: [[[*zeros, *zeros]]]}}
  tolerance: {atol: 0}
x-spread: &spread
  expected: {y: {values: [[[*roots, *roots]]]}}
  tolerance: {atol: 2.63e-4}

cases:
  - name: separate_mean_0_diff_0
    <<: *flat
    inputs: {x: {values: [[[&row1 [0, 0, 0, 0], *row1]]]}}
  - name: separate_mean_0_diff_0.01
    <<: *spread
    inputs: {x: {values: [[[&row2 [-0.02, -0.01, 0.01, 0.02], *row2]]]}}
  - name: separate_mean_0_diff_100
    <<: *spread
    inputs: {x: {values: [[[&row3 [-200, -100, 100, 200], *row3]]]}}
  - name: separate_mean_0.01_diff_0
    <<: *flat
    inputs: {x: {values: [[[&row4 [0.01, 0.01, 0.01, 0.01], *row4]]]}}
  - name: separate_mean_0.01_diff_0.01
    <<: *spread
    inputs: {x: {values: [[[&row5 [-0.01, 0, 0.02, 0.03], *row5]]]}}
    tolerance: {atol: 3.57e-4}
  - name: separate_mean_1_diff_100
    <<: *spread
    inputs: {x: {values: [[[&row6 [-199, -99, 101, 201], *row6]]]}}
  - name: separate_mean_100_diff_0
    <<: *flat
    inputs: {x: {values: [[[&row7 [100, 100, 100, 100], *row7]]]}}
  - name: separate_mean_100_diff_1
    <<: *spread
    inputs: {x: {values: [[[&row8 [98, 99, 101, 102], *row8]]]}}
  - name: separate_mean_100_diff_100
    <<: *spread
    inputs: {x: {values: [[[&row9 [-100, 0, 200, 300], *row9]]]}}

  - name: nine_rows
    shape: [9, 1, 1, 4]
    inputs:
      x:
        values: [[[*row1]], [[*row2]], [[*row3]],
                 [[*row4]], [[*row5]], [[*row6]],
                 [[*row7]], [[*row8]], [[*row9]]]
    expected:
      y:
        values: [[[*zeros]], [[*roots]], [[*roots]],
                 [[*zeros]], [[*roots]], [[*roots]],
                 [[*zeros]], [[*roots]], [[*roots]]]
    tolerance: {atol: 2.53e-5, float16: {atol: 3.57e-4}}

  # 100, then 101 and 99 in turn. The answer is 0, then +-sqrt(273 / 272).
  # A single-step kernel fails this in float32, and upstream leaves that combination out.
  - name: large_vector
    shape: [1, 1, 2, 273]
    inputs:
      x: {constant: 100, shift: {C: [-1, 1]}, set: [{at: {C: 0}, value: 100}]}
    expected:
      y: {constant: 1.0018365488382999, scale: {C: [-1, 1]}, set: [{at: {C: 0}, value: 0}]}
    tolerance: {atol: 5e-7, float16: {atol: 8.6e-4}}
