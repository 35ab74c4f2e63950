"""What golden and result files share: the names, and the table of cases with its checksum."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from normcheck._core.case import KEYS, Case, Definition, Tolerance
from normcheck._core.dtypes import DTYPES, Array, DType, Quantization
from normcheck._core.layouts import Layout, Memory, parse_layout

_CASE_COLUMNS = ("id", "op", "dtype", "layout")  # the other fields of a case are details
_FIELDS = tuple(field.name for field in fields(Case))
_TEXT_COLUMNS = (*_CASE_COLUMNS, "status", "inputs_sha256")
_UNSAFE = re.compile(r"^\.|[%/\x00-\x1f\x7f]")
_parse = lru_cache(maxsize=8)(json.loads)  # kept for every row, they would fill the memory


@dataclass  # not frozen, which would triple the time to list thousands of cases
class Row:
    """One case in the table. Its details are parsed only when asked for."""

    id: str
    op: str
    dtype: str
    layout: str
    status: str  # in a golden file, "conclusive" or "inconclusive"
    inputs_sha256: str
    encoded_details: bytes
    elements: int  # of x

    @property
    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = _parse(self.encoded_details)
        return details

    @cached_property
    def case(self) -> Case:
        stored = {name: getattr(self, name) for name in _CASE_COLUMNS} | self.details["case"]
        # A field that is younger than the file has its default.
        return Case(**{name: _restored(name, stored[name]) for name in _FIELDS if name in stored})


def make_row(case: Case, status: str, inputs_sha256: str, details: Mapping[str, Any]) -> Row:
    stored = {name: _stored(getattr(case, name)) for name in _FIELDS}
    for name in ("define", "saved", "dtypes", "memory", "suite"):
        if not stored[name]:
            del stored[name]
    columns = {name: stored.pop(name) for name in _CASE_COLUMNS}
    return Row(
        **columns,
        status=status,
        inputs_sha256=inputs_sha256,
        encoded_details=to_json({"case": stored, **details}).encode(),
        elements=math.prod(case.shape),
    )


def _stored(value: Any) -> Any:
    """Convert a field of a case to what JSON can hold."""
    if isinstance(value, DType | Layout):
        return value.name
    if isinstance(value, Quantization):
        return {name: entry for name, entry in vars(value).items() if entry not in ("", ())}
    if isinstance(value, Definition):
        # Other keys are left out while unused, so that inputs hash as in every file of format 1.
        return {name: entry for name, entry in vars(value).items() if entry or name == "attrs"}
    if isinstance(value, Tolerance | Memory):
        return vars(value)
    if isinstance(value, Mapping):
        return {name: _stored(entry) for name, entry in value.items()}
    return value


def _restored(name: str, value: Any) -> Any:
    match KEYS[name].kind if name in KEYS else name:
        case "dtype":
            return DTYPES[value]
        case "layout":
            return parse_layout(value)
        case "quantization":
            return {tensor: Quantization(**_with_tuples(entry)) for tensor, entry in value.items()}
        case "memory":
            return {tensor: Memory(**_with_tuples(entry)) for tensor, entry in value.items()}
        case "dtypes":
            return {tensor: DTYPES[entry] for tensor, entry in value.items()}
        case "define":
            return Definition(**_with_tuples(value))
        case "tolerance" if value is not None:
            return Tolerance(**value)
    return _with_tuples(value)


def hash_inputs(case: Case, checksums: Mapping[str, str]) -> str:
    """Hash all that decides the right answer, which the layout does not."""
    question = [case.op, case.shape, dict(case.attrs), _stored(case.quantization), dict(checksums)]
    question += [_stored(case.define)] if case.define else []
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()


def group_names(case_id: str) -> list[str]:
    """Return the path of a case's group: its id, with HDF5's special characters escaped."""
    parts = case_id.split("/", 1)
    return [_UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", part) or "%" for part in parts]


def encode_table(rows: Sequence[Row]) -> Array:
    columns = [np.array([encode(getattr(row, name)) for row in rows]) for name in _TEXT_COLUMNS]
    columns.append(np.array([row.encoded_details for row in rows]))
    columns.append(np.array([row.elements for row in rows], "<i8"))
    return np.asarray(np.rec.fromarrays(columns, names=[*_TEXT_COLUMNS, "details", "elements"]))  # type: ignore[call-overload]


def decode_table(table: Array) -> list[Row]:
    columns = ([decode(text) for text in table[name].tolist()] for name in _TEXT_COLUMNS)
    return list(map(Row, *columns, table["details"].tolist(), table["elements"].tolist()))


def index_checksum(kind: str, version: str, header: bytes, spec: bytes, table: Array) -> str:
    """Hash the index column by column, so that a tool may rewrite it with other padding."""
    digest = hashlib.sha256(b"\0".join([encode(kind), encode(version), header, spec]))
    for name in (*_TEXT_COLUMNS, "details"):
        digest.update(b"\0".join(table[name].tolist()))
    digest.update(table["elements"].astype("<i8").tobytes())
    return digest.hexdigest()


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def encode(text: str) -> bytes:
    return text.encode("utf-8", errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode("utf-8", errors="surrogateescape")


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(entry) for name, entry in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
