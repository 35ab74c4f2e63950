"""What a user is told when a C file cannot be built or run, and what the sanitizers find."""

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._runners.scaffold import TEMPLATES

ROWS = "{op: layer_norm, shape: [3, 8], name: rows}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#warning old\n" * 40 + "int x = ;\n" + "#warning new\n" * 40, r"k\.c:41:\d+: error"),
        ("void layer_norm(float *x) { x[0] = 0; }", "must return nc_main"),
        ("int main(void) { return 0; }", "must return nc_main"),
    ],
    ids=["warnings-first", "no-main", "own-main"],
)
def test_the_cause_is_shown(bench, source, message):
    with pytest.raises(NormcheckError, match=message):
        bench.run(bench.write("k.c", source), ROWS)


def test_a_cross_compiler_leads_to_cmd(bench, monkeypatch):
    # Whatever this machine can emulate, it cannot run an object file.
    bench.write("cross.sh", 'cc -c "$3" -o out.o; for last; do :; done; install out.o "$last"')
    monkeypatch.setenv("CC", "sh cross.sh")
    with pytest.raises(NormcheckError, match=r"another machine.*cmd:qemu"):
        bench.run(bench.write("k.c", "int main(void) { return 0; }"), ROWS)


def test_undefined_behaviour_is_an_error_unless_the_user_says_otherwise(bench, monkeypatch):
    overflow = "volatile int sum = 2147483647; sum += (int)x->n; long axis;"
    bench.write("k.c", (TEMPLATES / "kernel.c").read_text().replace("long axis;", overflow))
    monkeypatch.setenv("CFLAGS", "-O0 -fsanitize=undefined")
    monkeypatch.delenv("UBSAN_OPTIONS", raising=False)
    outcome = bench.run("k.c", ROWS)["rows"]
    assert outcome.status == "error" and "signed integer overflow" in outcome.reason
    monkeypatch.setenv("UBSAN_OPTIONS", "halt_on_error=0")
    assert bench.run("k.c", ROWS)["rows"].status == "pass"
