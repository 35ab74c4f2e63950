"""The spec language: from a YAML file to cases."""

from normcheck._spec.loader import load_spec
from normcheck._spec.plan import CasePlan, Spec

__all__ = ["CasePlan", "Spec", "load_spec"]
