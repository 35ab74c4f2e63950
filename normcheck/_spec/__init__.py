"""The spec language: from a YAML file, or from Python values, to cases."""

from normcheck._spec.loader import load_spec, plan_case
from normcheck._spec.plan import CasePlan, Spec

__all__ = ["CasePlan", "Spec", "load_spec", "plan_case"]
