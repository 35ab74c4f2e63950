"""Layers written as specs, each with its inputs beside it."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from normcheck._core.atomic import writing
from normcheck._core.errors import NormcheckError
from normcheck._core.outputs import FileKind, Output, OverlapError, check_outputs
from normcheck._models.layers import Layer
from normcheck._ops import get_op
from normcheck._reports.text import printable
from normcheck._spec.writing import as_yaml, case_keys

_MARK = "# Captured by normcheck:"
_CAPTURED = FileKind.opening_with("a spec that `capture` wrote", _MARK.encode())
_LONGEST_STEM = 120


class SpecFolder:
    """Holds the files until all are there, so that a run which fails changes nothing."""

    def __init__(self, staging: Path) -> None:
        self.staging = staging
        self.stems: dict[str, str] = {}  # by what a file system without letter case sees

    def add(self, layer: Layer) -> None:
        case, stem = layer.data.case, self._free_stem(layer.data.case.id)
        op = get_op(case.op)
        recipes: dict[str, object] = {spec.name: None for spec in op.inputs if spec.optional}
        with writing(self.staging.parent):
            for name, slot in op.input_slots(case).items():
                array = slot.layout.pack(layer.data.inputs[name])
                # A .npy file has no bfloat16, and float32 holds each of its values.
                file = self.staging / f"{stem}.{name}.npy"
                np.save(file, array if slot.dtype.is_native else array.astype(np.float32))
                recipes[name] = {"file": file.name}
            keys = case_keys(case)
            if "epsilon" in case.attrs:  # even the default, as it is the model's
                keys["attrs"] = {**keys.get("attrs", {}), "epsilon": case.attrs["epsilon"]}  # type: ignore[dict-item]
            inputs = "".join(f"  {as_yaml({name: recipe})}" for name, recipe in recipes.items())
            title = printable(f"{_MARK} {case.id} ({layer.kind})")
            text = f"{title}\n{as_yaml(keys)}inputs:\n{inputs}"
            (self.staging / f"{stem}.yaml").write_text(text, encoding="utf-8")

    def move_to(self, out: Path) -> list[Path]:
        """Only what an earlier capture wrote is replaced."""
        specs = [out / f"{stem}.yaml" for stem in self.stems.values()]
        check_outputs(Output("out", spec, _CAPTURED) for spec in specs)
        for array in self.staging.glob("*.npy"):
            spec = out / f"{array.name.rsplit('.', 2)[0]}.yaml"
            if (out / array.name).exists() and not spec.exists():
                raise OverlapError(
                    f"out: {out / array.name} belongs to no captured spec, and would be "
                    "overwritten. Choose another folder."
                )
        with writing(out):
            for file in list(self.staging.iterdir()):
                file.replace(out / file.name)
        return specs

    def _free_stem(self, name: str) -> str:
        plain = re.sub(r"[^\w.]+", "-", name.replace("/", "."), flags=re.ASCII)
        plain = plain[-_LONGEST_STEM:].strip(".-_") or "layer"
        stems = (f"{plain}-{number}" if number > 1 else plain for number in count(1))
        stem = next(stem for stem in stems if stem.casefold() not in self.stems)
        self.stems[stem.casefold()] = stem
        return stem


@contextmanager
def spec_folder(out: Path) -> Iterator[SpecFolder]:
    if out.exists() and not out.is_dir():
        raise NormcheckError(f"out: {out} is a file. Name a folder.")
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix=".capture-", dir=out)
    with staging as path:
        yield SpecFolder(Path(path))
