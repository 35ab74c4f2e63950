import re
import subprocess
import sys
from xml.etree import ElementTree

from normcheck._spec.suites import SUITES


def run_pytest(*arguments):
    """The finished process, with each test's outcome by name."""
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "--junitxml=out.xml"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    tests = ElementTree.parse("out.xml").iter("testcase")
    done.outcomes = {test.get("name"): test[0].tag if len(test) else "passed" for test in tests}
    return done


def test_each_case_is_a_test_under_xdist(project):
    project.write("test_own.py", "def test_own(): pass")
    project.write("normcheck.toml", 'impl = "kernels.py:wrong_tail"\nknown-failures = "known.toml"')
    project.write("known.toml", '"*float16,C=9]" = "ticket 7"')
    done = run_pytest(
        "-n", "2", "--normcheck-target=specs", "--normcheck-k=C=4", "--normcheck-k=C=9"
    )
    assert done.returncode == 1
    assert done.outcomes == {
        "test_own": "passed",
        "rms/rms_norm[dtype=float32,C=4]": "passed",
        "rms/rms_norm[dtype=float32,C=9]": "failure",
        "rms/rms_norm[dtype=float16,C=4]": "passed",
        "rms/rms_norm[dtype=float16,C=9]": "skipped",
        "enough was checked": "passed",
    }
    assert "1 xfailed" in done.stdout and "expected" in done.stdout


def test_skipping_every_case_is_no_success(project):
    project.write("normcheck.toml", 'targets = "specs"\nallow-unsupported = true')
    done = run_pytest("--normcheck-impl=kernels.py:nothing")
    assert list(done.outcomes.values()) == ["skipped"] * 6 + ["failure"]
    assert "No case passed" in done.stdout


def test_the_guard_stays_with_whatever_pytest_selects(project):
    project.write("normcheck.toml", 'targets = "specs"\nallow-unsupported = true')
    done = run_pytest("--normcheck-impl=kernels.py:no_half", "-k", "float16")
    assert list(done.outcomes.values()) == ["skipped"] * 3 + ["failure"]
    assert done.returncode == 1 and "No case passed" in done.stdout


def test_ops_that_the_kernel_lacks_get_no_tests(project):
    project.write("normcheck.toml", 'suite = "standard"\nmax-elements = 8')
    project.write("one.py", "def rms_norm(x, gamma, epsilon): return x")
    done = run_pytest("--normcheck-impl=one.py", "--collect-only", "-q")
    assert set(re.findall(r"normcheck::(\w+)/", done.stdout)) == {"rms_norm"}


def test_a_kernel_that_cannot_start_does_not_stop_other_tests(project):
    project.write("test_own.py", "def test_own(): pass")
    project.write("normcheck.toml", 'suite = "serving"')
    project.write("broken.py", "import no_such_module")
    done = run_pytest("--normcheck-impl=broken.py", "-k", "test_own or enough")
    assert done.outcomes == {"test_own": "passed", "enough was checked": "failure"}


def test_node_ids_and_the_last_failures(project):
    project.write("test_own.py", "def test_own(): pass")
    project.write("normcheck.toml", 'targets = "specs"\nimpl = "kernels.py:wrong_tail"')
    wrong = "rms/rms_norm[dtype=float16,C=9]"
    alone = {wrong: "failure", "enough was checked": "passed"}
    assert run_pytest(f"normcheck::{wrong}").outcomes == alone
    assert run_pytest("--normcheck", "--lf").outcomes == alone
    done = run_pytest("--normcheck", "test_own.py::test_own")
    assert done.outcomes == {"test_own": "passed"} and "no case runs" in done.stdout


def test_it_loads_where_pytest_has_none_of_its_types():
    """As pytest 6 has not, whose every run loads the plugin."""
    script = "import sys; sys.modules['pytest'] = type(sys)('x'); import normcheck.pytest_plugin"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_own_case_that_is_unsupported_fails(project):
    done = run_pytest("--normcheck-target=specs", "--normcheck-impl=kernels.py:no_half")
    assert list(done.outcomes.values()) == ["passed"] * 3 + ["failure"] * 3 + ["passed"]


def test_wrong_use_is_an_error_with_its_message(project):
    project.write("test_own.py", "def test_own(): pass")
    done = run_pytest("--normcheck")
    assert done.returncode == 2 and "no golden file for specs/rms.yaml" in done.stdout


def test_the_help_names_every_suite(project):
    printed = subprocess.check_output([sys.executable, "-m", "pytest", "--help"], text=True)
    text = printed.partition("--normcheck-suite")[2].partition("--normcheck-k")[0]
    assert [name for name in SUITES if name not in text] == []


def test_unused_it_imports_nothing_heavy(project):
    project.write(
        "test_own.py",
        """
        import sys
        def test_modules():
            assert "normcheck.pytest_plugin" in sys.modules
            assert not {"numpy", "h5py", "yaml", "rich", "typer"} & set(sys.modules)
        """,
    )
    assert run_pytest().outcomes == {"test_modules": "passed"}
