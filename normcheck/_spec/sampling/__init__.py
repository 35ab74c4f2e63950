"""The one rule that gives the cases of any op, from its declaration.

`rule` says which cases there are, and `drawing` draws each of them. `shapes` and `features` hold
the levels of the factors.
"""
