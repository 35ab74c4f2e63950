"""A torch reference, translated into the formula language. Nothing here computes a bound.

`recording` runs the reference on tensors without data, and `operations` says what each of torch's
operations is as a formula. `axes` works out which axes of the tensors are the same, and then
`translation` writes the formulas. `sizes` runs the reference again at other sizes, to learn which
of them go together. `recognition` finds the norms and softmaxes that were spelt out. `specs` puts
all that together as a spec with `define`, and `calling` calls the user's kernel on its cases.
"""
