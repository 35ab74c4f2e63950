import subprocess
import sys
import tracemalloc

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._core.limits import Limits
from normcheck._spec.loader import load_spec

BASE = "op: l2_norm\nshape: [2, 3, 4]\n"
SIZES = list(range(1, 101))
ALIASES = "x-0: &a0 [1, 2]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10)
)
MERGES = "x-0: &a0 {k: 1}\n" + "".join(
    f"x-{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}], l: *a{n - 1}, r: *a{n - 1}}}\n"
    for n in range(1, 31)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "#" * (9 << 20), "--limit spec_bytes="),
        (BASE + ALIASES, "--limit spec_values="),
        (BASE + MERGES, "--limit spec_values="),
        (BASE + f"matrix: {{N: {SIZES}, C: {SIZES}, W: {SIZES}}}", "--limit cases=1000000"),
        ("op: l2_norm\nshape: [1000000, 1000000]", "--limit tensor_bytes=4000000000000"),
        (BASE + "row_padding: 2000000000", "--limit tensor_bytes="),
        (
            "op: space_to_batch_nd\nshape: [9, 9, 1]\n"
            "attrs: {block_shape: [1], paddings: [[0, 2000000000]]}",
            "y [9, 9, 2000000001] takes",
        ),
        (BASE + "seed: " + "[" * 200_000, "s.yaml:3: "),
        (BASE + "seed: " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
    ],
    ids=lambda value: value[-20:],
)
def test_refused_in_little_memory(folder, text, words):
    load_spec(folder.write("warm.yaml", BASE))
    path = folder.write("s.yaml", text)
    tracemalloc.start()
    try:
        with pytest.raises(NormcheckError) as caught:
            load_spec(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert words in str(caught.value)
    assert peak < 8 << 20


@pytest.mark.parametrize(
    ("name", "needed"),
    [("spec_bytes", 48), ("spec_values", 14), ("cases", 2), ("tensor_bytes", 96)],
)
def test_each_limit_is_inclusive_and_can_be_moved(load, refusal, name, needed):
    text = BASE + "matrix: {N: [1, 2]}"
    assert len(load(text, limits=Limits(**{name: needed}))) == 2
    assert f"--limit {name}={needed}" in refusal(text, limits=Limits(**{name: needed - 1}))


def test_settings():
    settings = ["cases=2e5", "Tensor-Bytes=32GiB", "spec_bytes=1_000 kB"]
    assert Limits.parse(settings) == Limits(10**6, Limits().spec_values, 200_000, 32 * 2**30)


@pytest.mark.parametrize(
    ("setting", "words"),
    [("case=1", "Did you mean 'cases'"), ("cases", "NAME=VALUE"), ("cases=0", "positive")],
)
def test_wrong_settings(setting, words):
    with pytest.raises(NormcheckError, match=words):
        Limits.parse([setting])


def test_the_flag_reaches_the_spec(folder):
    folder.write("s.yaml", BASE + "matrix: {N: [1, 2]}")
    text = folder.run("generate", "s.yaml", "--limit", "cases=1", status=2).text
    assert "s.yaml:3: matrix: the spec has 2 cases" in text


def test_the_light_modules_stay_light():
    code = (
        "import sys, normcheck._core.limits, normcheck._spec.suites, normcheck._core.spellings;"
        "sys.exit(len({'numpy', 'yaml'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_environment_moves_a_limit_and_the_flag_wins(folder):
    folder.write("s.yaml", BASE + "matrix: {N: [1, 2]}")
    one = {"NORMCHECK_MAX_CASES": "1"}
    assert "above the limit of 1." in folder.run("generate", "s.yaml", status=2, env=one).text
    folder.run("generate", "s.yaml", "--limit", "cases=2", status=0, env=one)
    done = folder.run("generate", "s.yaml", status=2, env={"NORMCHECK_MAX_CASES": "many"})
    assert "NORMCHECK_MAX_CASES must be a number, not 'many'" in done.text
