"""Names as users type them: the spellings of other libraries, and patterns with wildcards."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from normcheck._core.errors import squash

# By our name, the others that mean the same in every library. A spec may use them.
SYNONYMS = {
    "x": "input src",
    "y": "output dst",
    "gamma": "weight weights scale",
    "beta": "bias",
    "mean": "running_mean moving_mean",
    "var": "variance running_var running_variance moving_var moving_variance",
    "running_mean": "moving_mean",
    "running_var": "moving_var moving_variance",
    "rstd": "invstd inv_std inv_std_dev",
    "dy": "grad_output grad_out grad_y dout",
    "dx": "grad_input grad_x",
    "dgamma": "grad_weight dweight",
    "dbeta": "grad_bias dbias",
    "residual": "skip",
    "epsilon": "eps variance_epsilon",
    "epsilon_mode": "eps_mode",
    "groups": "num_groups n_groups",
    "size": "local_size",
    "bias": "k",
    "activation": "act fused_activation",
    "block_shape": "block_sizes",
    "paddings": "pads",
}

# These serve only for hints, since a library may mean something else by them. ONNX's `axis`, for
# one, is the first of several.
NEAR_MISSES = {
    "x": "inputs inp data tensor hidden_states",
    "gamma": "w g gain scales",
    "beta": "b biases offset shift",
    "mean": "mu saved_mean save_mean",
    "var": "sigma2",
    "running_mean": "mean",
    "running_var": "var variance",
    "rstd": "inv_rms rrms save_invstd saved_rstd",
    "dy": "grad",
    "residual": "res",
    "axes": "axis dim dims normalized_shape",
    "groups": "group",
    "size": "depth_radius radius window",
    "block_shape": "block block_size blocks",
    "crops": "crop",
    "paddings": "padding pad",
    "layout": "data_layout data_format memory_format format",
    "output_layout": "out_layout",
    "output_dtype": "out_dtype",
    "dtype": "type data_type",
    "attrs": "attributes params",
    "quantization": "quant qparams",
}


def accepted_name(name: str, known: Collection[str]) -> str | None:
    """Return the one of `known` that `name` certainly means, in any case or as a synonym."""
    return name if name in known else _look_up(name, tuple(known), near=False)


def meant_name(name: str, known: Collection[str]) -> str | None:
    """Return the one of `known` that `name` probably means, for use in a hint."""
    return accepted_name(name, known) or _look_up(name, tuple(known), near=True)


@lru_cache(maxsize=1024)
def _look_up(name: str, known: tuple[str, ...], near: bool) -> str | None:
    table = NEAR_MISSES if near else SYNONYMS
    spelling = squash(name)
    same = (right for right in known if squash(right) == spelling)
    others = (right for right in known if spelling in map(squash, table.get(right, "").split()))
    return next(same, None) or next(others, None)


@dataclass(frozen=True)
class Pattern:
    """Text in which `*` stands for any run of characters, and `\\*` for a star."""

    parts: tuple[str, ...]  # what stands between the wildcards

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        return cls(tuple(part.replace("\\*", "*") for part in re.split(r"(?<!\\)\*", text)))

    @classmethod
    def containing(cls, text: str) -> "Pattern":
        """Make a pattern that fits any text with `text` in it, as -k does."""
        return cls(("", *cls.parse(text).parts, ""))

    def matches(self, text: str) -> bool:
        """Whether all of `text` fits. A regular expression could take exponential time."""
        if len(self.parts) == 1:
            return text == self.parts[0]
        first, *middle, last = self.parts
        position = len(first)
        for part in middle:
            if (found := text.find(part, position)) < 0:
                return False
            position = found + len(part)
        return text.startswith(first) and text[position:].endswith(last)
