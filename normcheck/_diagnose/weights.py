"""How much each kind of evidence counts, from 1 for a proof down. `findings` adds them up."""

PROOF = 1.0  # a wrong formula that reproduces the output, or a guard

# Fits
OTHER_EPSILON = 0.9
ONE_PASS_FITTED = 0.9
ONE_PASS_SHIFTED = 0.8
ONE_PASS_UNFITTED = 0.6
VARIANCE_FACTOR = 0.6
LOOSE_FIT = 0.5
LONGER_FIT_BONUS = 0.05  # where two fits hold, the one over more elements says more
OR_ROUNDING = 0.25  # for a fit or an op's own kind of fault, where coarse arithmetic would do too

# Coarse arithmetic that admits the errors
BEYOND_TIGHT = 0.9
BEYOND_ASSUMPTIONS = 0.6
FLUSHED = 0.85
HALF_STATISTICS = 0.58  # above the next two, as they admit the same errors and more
ESTIMATED_ROOT = 0.55
HALF_ARITHMETIC = 0.55
UNTYPICAL_ROUNDING = 0.3

# Symptoms
SATURATION = 0.9
COLLAPSE = 0.85
SHUFFLE = 0.8
OP_SYMPTOM = 0.8
LINEAR_CODES = 0.8
TRANSPOSED_SHAPE = 0.8
FLAT_GROUPS = 0.72
ZEROS = 0.7
LARGE_GROUPS = 0.6
ONE_STEP = 0.6
OTHER_SHAPE = 0.6
OP_FAULT = 0.45

# Places
TAIL = 0.8
TAIL_OF_ROWS = 0.62  # the last rows or elements in memory, which are wrong for many reasons
SIZE_LIMIT = 0.45

# Contrasts between the cases that fail and those that pass
ONLY_WITH_MARGINS = 0.8
ONLY_QUANTIZED = 0.8
ONLY_WITH_ACTIVATION = 0.7
ONLY_ODD_LENGTHS = 0.65
ONLY_IN_LAYOUT = 0.55
ONLY_WITH_PARAMETERS = 0.4

# Thresholds
STRONG = 0.8  # general evidence of this weight breaks a tie between formulas
ADMITTED = 0.5  # coarse arithmetic of this weight weakens the fits
CREDIBLE = 0.35  # below this, a cause is a guess
