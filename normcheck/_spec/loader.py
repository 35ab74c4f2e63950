"""From a file, or from Python values, to cases."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from normcheck._core.errors import LFS_POINTER, NormcheckError
from normcheck._core.limits import Limits
from normcheck._spec.cases import CaseBuilder, Context, axis_size
from normcheck._spec.data_files import Folder
from normcheck._spec.families import Family, Rung, read_families
from normcheck._spec.nodes import Node, SpecError, from_value, parse_documents
from normcheck._spec.plan import CasePlan, Spec
from normcheck._spec.sampling.plans import sampled_plans, standard_families
from normcheck._spec.suites import Shipped, file_hash, spec_text, text_hash, unreadable

_DEFAULT_LIMITS = Limits()


def load_spec(
    path: str | os.PathLike[str],
    limits: Limits = _DEFAULT_LIMITS,
    seed: int | None = None,
    trusted: bool = False,
    text: str = "",
    draw: int = 0,
    as_standard: bool = False,
) -> Spec:
    """Read and check a spec, without making any tensor.

    `seed` replaces the spec's own. With a `text`, the path only names the spec. Another `draw`
    gives other cases for `cases: standard`. With `as_standard`, the cases are not those written,
    but the standard suite's for the ops that the spec defines.
    """
    path = Path(path)
    context = Context(str(path), path.stem, Folder(path.parent), limits, seed, trusted)
    try:
        text = text or _read(path, limits)
        families = _families(text, limits)
        plans = _plans(standard_families(families) if as_standard else families, context, draw)
    except SpecError as error:
        raise NormcheckError(f"{path}:{error.line}: {error.message.rstrip()}") from None
    files = {name: file_hash(file.path) for name, file in sorted(context.folder.files.items())}
    lost = (found for family in families for found in _lost_sizes(family, context))
    notes = tuple(f"{path}:{line}: {note}" for line, note in lost)
    return Spec(path, path.stem, text, text_hash(text), files, plans, notes)


def load_shipped(
    shipped: Shipped, limits: Limits = _DEFAULT_LIMITS, seed: int | None = None, draw: int = 0
) -> Spec:
    return load_spec(shipped.path, limits, seed, limits == Limits(), shipped.text, draw)


def plan_case(document: Mapping[str, Any], limits: Limits = _DEFAULT_LIMITS) -> CasePlan:
    """One case from the keys of a spec, given as Python values."""
    family, *others = read_families(from_value(document))
    context = Context("", "", Folder(Path()), limits, seed=None)
    plans = (
        [] if others or family.matrix or family.suite else CaseBuilder(family, {}, context).plans()
    )
    if len(plans) != 1:
        raise NormcheckError(
            "these keys give several cases. Leave out matrix, cases and data: hard."
        )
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
        return spec_text(content)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SpecError(line, "this is not Unicode text. Save the spec as UTF-8.") from None


def _families(text: str, limits: Limits) -> list[Family]:
    if text.startswith(LFS_POINTER.decode()):
        raise SpecError(1, "this is a Git LFS pointer, not the spec. Run `git lfs pull`.")
    documents = parse_documents(text, limits)
    families = [family for document in documents for family in read_families(document)]
    if not families:
        raise SpecError(1, "the spec is empty. It needs at least an op and a shape.")
    count = sum(family.size for family in families)
    largest = max(families, key=lambda family: family.size)
    widest = max(largest.matrix.values(), key=len, default=[largest.node])
    with Node(widest[0].line, "matrix" if largest.matrix else "cases").blamed():
        limits.check("cases", count, "the spec has")
    return families


def _plans(families: list[Family], context: Context, draw: int) -> tuple[CasePlan, ...]:
    plans = []
    seen: dict[str, tuple[Family, dict[str, Node]]] = {}
    for family in families:
        for chosen in family.combinations():
            if family.suite:
                found = list(sampled_plans(family, context, draw))
            else:
                found = _plan(family, chosen, context, alone=len(families) == 1)
            for plan in found:
                if plan.case.id not in seen:
                    seen[plan.case.id] = family, chosen
                    plans.append(plan)
                elif not _meet_on_ladder(family, chosen, *seen[plan.case.id]):
                    raise _same_id(plan.case.id, family, chosen, *seen[plan.case.id])
            if len(plans) > context.limits.cases:
                with family.node.blamed():
                    context.limits.check("cases", len(plans), "the spec has at least")
    for node, used in context.scales_used.items():
        if not used:
            raise node.error(
                "no case has this tensor as codes, so its scale would be ignored. Set dtype, "
                "output_dtype or param_dtype to an integer type, or remove the entry."
            )
    return tuple(plans)


def _plan(family: Family, chosen: dict[str, Node], context: Context, alone: bool) -> list[CasePlan]:
    try:
        return CaseBuilder(family, chosen, context).plans()
    except SpecError as error:
        if alone and not chosen:
            raise
        values = ", ".join(f"{key}={node}" for key, node in chosen.items())
        case = f"'{family.name}' with {values}" if values else f"'{family.name}'"
        raise SpecError(error.line, f"{error.message.rstrip()} (in case {case})") from None


def _lost_sizes(family: Family, context: Context) -> Iterator[tuple[int, str]]:
    """A note for each size of a case's own `shape` that the top level's matrix replaces."""
    if not family.inherited_axes:
        return
    builder = CaseBuilder(family, {}, context)
    for letter, size in zip(builder.outer.order, builder.written_shape, strict=True):
        # A smaller size is commonly a placeholder.
        listed = map(axis_size, family.matrix.get(letter, ()))
        if letter in family.inherited_axes and all(size > other for other in listed):
            yield (
                family.values["shape"].line,
                f"no case has {letter}={size}, as the matrix of the top level sets {letter}. "
                f"To keep the size, give '{family.name}' its own: matrix: {{{letter}: [{size}]}}.",
            )


def _meet_on_ladder(
    family: Family, chosen: dict[str, Node], first: Family, others: dict[str, Node]
) -> bool:
    """Whether two combinations have one id only through `ladder`, which is no mistake of the spec.

    Two of its sizes may be raised to the same one, and a size may be listed beside it as well.
    """
    if family is not first:
        return False
    unlike = [(node, others[key]) for key, node in chosen.items() if node is not others[key]]
    return all(isinstance(one, Rung) or isinstance(other, Rung) for one, other in unlike)


def _same_id(
    case_id: str, family: Family, chosen: dict[str, Node], first: Family, others: dict[str, Node]
) -> SpecError:
    problem = f"two cases have the same id, '{case_id}'"
    if family is not first:
        return family.node.error(
            f"name: {problem}; the other is on line {first.node.line}. Give each its own name."
        )
    repeated = next((n for key, n in chosen.items() if n is not others[key]), family.node)
    return repeated.error(f"{problem}, as the matrix has a duplicate value. Remove it.")
