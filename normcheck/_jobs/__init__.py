"""What the commands do, without their printing.

A run starts with `settings`, whose defaults come from `config`. `selection` turns those into
cases, and `implementations` into kernels. `checker` takes one case to its status, and
`verification` takes all statuses to the verdict. `verify` leads through these steps, so start
there. `generate`, `fuzz`, `audit`, `explain` and `embed` are the other commands.
"""
