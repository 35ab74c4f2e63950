"""The reference for a case, and the verdict on a kernel's outputs."""
