"""The ways to reach a kernel, and what is checked beside the values of its outputs.

`launch` turns --impl into a channel and wraps it in an `Adapter`. The adapter holds the `needs` of
a case against the kernel's `signatures` or `fetches`, exchanges the `messages`, and runs the
`guards`. On the kernel's side, `worker` and include/normcheck.h speak the same wire format.
"""
