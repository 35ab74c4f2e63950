"""Sound and faulty kernels, and what normcheck says of each: `python -m benchmarks.verdicts`.

The kernels and their labels are model-written, from the public interface alone. They share no
code with normcheck's references, bounds or diagnosis, and must not come to.
"""
