"""From a file, a shipped suite or Python values, to cases.

The modules that read YAML are imported on use, as a run of a drawn suite needs none of them.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from normcheck._core.errors import LFS_POINTER, NormcheckError
from normcheck._core.limits import Limits
from normcheck._ops import get_op
from normcheck._spec.plan import CasePlan, Spec
from normcheck._spec.sampling.drawing import Given
from normcheck._spec.sampling.rule import draw_cases
from normcheck._spec.suites import Shipped, file_hash, spec_text, unreadable

_DEFAULT_LIMITS = Limits()


def load_spec(
    path: str | os.PathLike[str],
    limits: Limits = _DEFAULT_LIMITS,
    seed: int | None = None,
    text: str = "",
    draw: int = 0,
    as_standard: bool = False,
) -> Spec:
    """Read and check a spec, without making any tensor.

    `seed` replaces the spec's own. With a `text`, the path only names the spec. Another `draw`
    gives other cases for `cases: standard`. With `as_standard`, the cases are not those written,
    but the standard suite's for the ops that the spec defines.
    """
    from normcheck._spec import families, nodes, reading

    path = Path(path)
    text = text or _read(path, limits)
    context = reading.Context(path, limits, seed, draw)
    try:
        written = families.of_documents(nodes.parse_documents(text, limits), limits)
        plans = reading.plans_of(
            reading.standard_families(written) if as_standard else written, context
        )
    except nodes.SpecError as error:
        raise NormcheckError(f"{path}:{error.line}: {error.message.rstrip()}") from None
    files = {name: file_hash(file) for name, file in sorted(context.folder.files.items())}
    notes = tuple(note for family in written for note in reading.lost_sizes(family, context))
    return Spec(path, text, plans, files, notes)


def load_shipped(
    shipped: Shipped, limits: Limits = _DEFAULT_LIMITS, seed: int | None = None, draw: int = 0
) -> Spec:
    """A drawn suite settles nothing and is within the default limits, so its text is not read."""
    path = shipped.path
    if not shipped.op or limits != _DEFAULT_LIMITS:
        return load_spec(path, limits, seed, shipped.text, draw)
    drafts = draw_cases(get_op(shipped.op), shipped.suite, draw, Given())
    plans = (draft.plan(path.stem, f"{path}:1", shipped.suite, seed or 0) for draft in drafts)
    return Spec(path, shipped.text, tuple(plans), files={})


def plan_case(document: Mapping[str, Any], limits: Limits = _DEFAULT_LIMITS) -> CasePlan:
    """One case from the keys of a spec, given as Python values."""
    from normcheck._spec import families, nodes, reading

    family, *others = families.read_families(nodes.from_value(document))
    is_one = not (others or family.matrix or family.suite)
    plans = (
        reading.Reader(family, {}, reading.Context(Path(), limits)).written_plans()
        if is_one
        else []
    )
    if len(plans) != 1:
        advice = "Leave out matrix, cases and data: hard."
        raise NormcheckError(f"these keys give several cases. {advice}")
    return plans[0]


def _read(path: Path, limits: Limits) -> str:
    content = b""
    try:
        limits.check("spec_bytes", path.stat().st_size, f"{path}: the spec has")
        with path.open("rb") as file:
            # A pipe declares no size.
            while block := file.read(1 << 22):
                content += block
                limits.check("spec_bytes", len(content), f"{path}: the spec has at least")
        if content.startswith(LFS_POINTER):
            advice = "Run `git lfs pull`."
            raise NormcheckError(f"{path}:1: this is a Git LFS pointer, not the spec. {advice}")
        return spec_text(content)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        advice = "Save the spec as UTF-8."
        raise NormcheckError(f"{path}:{line}: this is not Unicode text. {advice}") from None
