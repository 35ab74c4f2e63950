"""The spec language: from a YAML file, or from Python values, to cases."""
