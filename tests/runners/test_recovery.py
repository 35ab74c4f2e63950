"""Neither a lost link nor an earlier case's error is blamed on a case, and no fault is excused."""

from pathlib import Path

import pytest

from normcheck._core.errors import NormcheckError

L2 = "x / np.sqrt((x * x).sum(-1, keepdims=True))"
# Like a GPU: after a fault, every call in the process fails.
STICKY = f"""
    open("starts", "a").write("x")
    spoilt = []
    def l2_norm(x, options):
        if x.shape[1] == 2: spoilt.append(1)
        if spoilt: raise RuntimeError("illegal address")
        if x.shape[1] == 3: raise ValueError(f"no tile of {{len(x)}} rows")
        return {L2}
"""


def named(*names):
    cases = ", ".join(f"{{name: {name}}}" for name in names)
    return f"{{op: l2_norm, shape: [3, 8], cases: [{cases}]}}"


def by_width(*widths):
    cases = ", ".join(f"{{name: n{n}, shape: [{n}, {w}]}}" for n, w in enumerate(widths, 1))
    return f"{{op: l2_norm, cases: [{cases}]}}"


def statuses(outcomes):
    return [outcome.status for outcome in outcomes.values()]


def starts():
    return len(Path("starts").read_text())


def test_a_sticky_error_fails_only_its_own_cases(bench):
    widths = (2, 2, 8, 2, 8)
    outcomes = bench.python(STICKY, by_width(*widths))
    assert statuses(outcomes) == ["error" if width == 2 else "pass" for width in widths]


def test_a_plain_error_costs_no_restart_even_on_a_device(bench):
    outcomes = bench.python(STICKY, by_width(8, 3, 3, 8), options={"device": "cuda"})
    assert (statuses(outcomes), starts()) == (["pass", "error", "error", "pass"], 1)


def test_a_kernel_that_always_raises_is_rarely_restarted(bench):
    assert statuses(bench.python(STICKY, by_width(*[3] * 30))) == ["error"] * 30
    assert starts() < 8


def test_an_error_that_comes_and_goes_stays_an_error(bench):
    source = f"""
        calls = iter([True, False, True, True])
        def l2_norm(x):
            assert next(calls)
            return {L2}
    """
    assert statuses(bench.python(source, by_width(8, 8, 8))) == ["pass", "error", "pass"]


def test_a_kernel_that_cannot_be_started_again_ends_the_run(bench, build):
    impl = f"cmd:printf x >>starts; test -e segfault_once && exit 9; exec {build('board.c')}"
    with pytest.raises(NormcheckError, match=r"for spec/next, in 3 attempts.*status 9"):
        bench.run(impl, named("segfault_once", "next", "last"))
    assert starts() == 4


@pytest.mark.parametrize("trouble", ["exit", "hang"])
def test_an_end_without_a_cause_is_an_error_if_it_repeats_and_never_a_pass(bench, build, trouble):
    impl = f"cmd:exec {build('board.c')}"
    assert statuses(bench.run(impl, named(trouble), timeout=0.5)) == ["error"]
    with pytest.raises(NormcheckError, match="answered only at the second attempt"):
        bench.run(impl, named(f"{trouble}_once"), timeout=0.5)


def test_a_silent_end_is_a_lost_link_only_if_the_runner_would_tell_of_a_crash(bench, build):
    runner = f"{build('board.c')} 2>/dev/null"
    quiet = "cmd:exec 2>/dev/null; {}; exit 255"
    assert statuses(bench.run(quiet.format(runner), named("killed_once"))) == ["pass"]
    older = f"{runner} | sed -u /^last_words$/d"
    with pytest.raises(NormcheckError, match="answered only at the second attempt"):
        bench.run(quiet.format(older), named("killed_once_more"))


def test_a_silent_status_of_0_is_a_lost_link_only_from_adb(bench, build):
    bench.write("adb", f"exec 2>/dev/null; {build('board.c')}; exit 0")
    assert statuses(bench.run("cmd:sh adb", named("killed_once"))) == ["pass"]
    Path("adb").rename("other")
    with pytest.raises(NormcheckError, match="answered only at the second attempt"):
        bench.run("cmd:sh other", named("killed_once_more"))


def test_verdicts_outlast_a_link_that_is_lost_during_the_experiments(folder, build):
    folder.write("spec.yaml", named("right", "wrong"))
    impl = f"cmd:mkdir started || exit 255; exec {build('board.c')}"
    report = folder.verify("spec.yaml", "--impl", impl, status=1)
    assert [case["status"] for case in report["cases"]] == ["pass", "fail"]
    assert "could not be started again" in report["problems"][0]


def test_fuzz_takes_no_lost_link_for_a_fault(folder, build):
    folder.write("link", f"{build('board.c')}; echo 'client_loop: send disconnect' >&2; exit 255")
    impl = "cmd:dd bs=1 count=800 2>/dev/null | sh link"
    done = folder.run("fuzz", "--impl", impl, "--op", "l2_norm", "--time", "20", status=2)
    assert "the link was lost twice" in done.text
    assert not (folder.path / "fuzz").exists()


def test_an_old_adb_device_gets_advice(bench):
    with pytest.raises(NormcheckError, match="Push a bundle"):
        bench.run("cmd:echo 'error: device only supports allocating a pty' >&2; exit 1", named("a"))


def test_a_typo_is_reported_once_with_its_traceback_and_costs_no_restart(folder):
    folder.write("helper.py", "def root(x):\n    return x.reshape(1000)")
    source = """
        import helper
        open("starts", "a").write("x")
        def l2_norm(x):
            return x / helper.root(x)
    """
    folder.write("k.py", source)
    folder.write("s.yaml", by_width(*range(2, 11)))
    text = folder.run("verify", "s.yaml", "--impl=k.py", "--jobs=1", status=1).text
    assert (folder.path / "starts").read_text() == "x"
    assert text.count("ValueError") == 1 and "(helper.py:2)" in text and "and 8 more" in text
    assert "k.py:4 in l2_norm: return x / helper.root(x)" in text
