"""The ways to reach a kernel, and what is checked beside the values of its outputs.

`launch` turns --impl into a channel and wraps it in an `Adapter`. The adapter asks `needs` whether
the kernel takes a case, sends the `request`, reads the `reply`, and runs the `guards`. On the
kernel's side, `worker` and include/normcheck.h speak the same wire format.
"""
