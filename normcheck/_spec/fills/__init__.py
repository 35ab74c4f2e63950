"""The data of inputs: the same values on every platform, and any box of them on demand.

`sources` has the random numbers and the recipes. `hard` makes the data of `data: hard`, from the
`kinds` of group and the `specials` in them.
"""
