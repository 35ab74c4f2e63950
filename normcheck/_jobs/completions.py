"""What a shell may offer for a flag. Each imports on use, so that `--help` stays quick."""

from pathlib import Path

from normcheck._bounds.error_model import RELAXATIONS

BUILT_IN_IMPLEMENTATIONS = ("numpy", "torch", "onnxruntime", "litert")


def ops() -> list[str]:
    from normcheck._ops import all_ops

    return list(all_ops())


def dtypes() -> list[str]:
    from normcheck._core.dtypes import DTYPES

    return list(DTYPES)


def layouts() -> list[str]:
    from normcheck._core.layouts import COMMON_LAYOUTS

    return list(COMMON_LAYOUTS)


def suites() -> list[str]:
    from normcheck._spec.suites import SUITES

    return list(SUITES)


def relaxations() -> list[str]:
    return list(RELAXATIONS)


def implementations(incomplete: str) -> list[str]:
    folder = Path(incomplete[: incomplete.rfind("/") + 1])
    files = (path for path in folder.glob("*") if path.suffix in (".py", ".c", ".cpp"))
    return [*BUILT_IN_IMPLEMENTATIONS, *sorted(map(str, files))]
