"""The spec language: from a YAML file to cases."""

from normcheck.spec.loader import load_spec
from normcheck.spec.plan import CasePlan, Spec

__all__ = ["CasePlan", "Spec", "load_spec"]
