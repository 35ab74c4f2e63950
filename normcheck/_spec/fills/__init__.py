"""Input tensors from recipes: the same values on every platform, and any box on demand."""

from normcheck._spec.fills.fill import Fill, Overwrite, Recipe

__all__ = ["Fill", "Overwrite", "Recipe"]
