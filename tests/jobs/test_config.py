from pathlib import Path

import pytest

from normcheck import NormcheckError
from normcheck._jobs.config import with_defaults
from normcheck._jobs.settings import Settings

TEAM = """
impl = "kernels.py:no_half"
impl-option = {fast = true, lanes = 4}
targets = ["specs"]
known-failures = "known.toml"
allow = "flush-to-zero"
timeout = 5
"""


def test_a_bare_verify_checks_the_teams_kernel(project):
    project.write(
        "pyproject.toml",
        '[tool.normcheck]\nimpl = "kernels.py:no_half"\ntargets = "specs"\njunit = "out/j.xml"\n'
        "allow-unsupported = true",
    )
    summary = project.verify(status=0)["summary"]
    assert (summary["pass"], summary["unsupported"]) == (3, 3)
    assert Path("out/j.xml").exists()
    assert "no implementation" in project.run("verify", "specs", "--no-config", status=2).text


def test_flags_win(project):
    project.write("normcheck.toml", TEAM)
    settings = with_defaults(Settings(suite=("large",), impl_option=("lanes=8",), timeout=1.0))
    assert (settings.targets, settings.timeout, settings.allow) == ((), 1, ("flush-to-zero",))
    assert settings.impl_option == ("fast=true", "lanes=4", "lanes=8")


def test_another_implementation_inherits_no_options_and_no_excuses(project):
    project.write("normcheck.toml", TEAM)
    other = with_defaults(Settings(impl=("torch",)))
    assert (other.impl_option, other.known_failures, other.timeout) == ((), None, 5)
    assert "has impl-option, known-failures for kernels.py:no_half" in other.notes[0]
    for same in ("./kernels.py:no_half", f"{project.path}/kernels.py:no_half"):
        assert with_defaults(Settings(impl=(same,))).known_failures


def test_side_by_side_the_teams_kernel_keeps_what_is_its_own(project):
    project.write(
        "k.py",
        """
        import kernels
        def rms_norm(x, gamma, epsilon, options):
            return kernels.rms_norm(x, gamma, epsilon) * (2 if options["path"] == "simd" else 1)
        """,
    )
    keys = 'impl = "k.py"\nimpl-option = {path = "simd"}\nknown-failures = "known.toml"'
    project.write("normcheck.toml", keys)
    project.write("known.toml", '"*C=9]" = "ours"')
    report = project.verify("specs", "--impl=kernels.py:wrong_tail", "--impl=k.py", status=1)
    statuses = [case["status"] for case in report["cases"]]
    assert statuses == ["pass", "pass", "fail"] * 2 + ["fail", "fail", "known"] * 2
    assert [len(side["notes"]) for side in report["implementations"]] == [1, 0]


def test_no_key_is_dropped_beside_a_table(project):
    project.write("normcheck.toml", 'impl = "k.py"\n[tool.normcheck]\ntimeout = 60')
    project.write("pyproject.toml", "[tool.normcheck]\ntight = true")
    settings = with_defaults(Settings())
    assert (settings.impl, settings.timeout, settings.tight) == (("k.py",), 60, False)
    assert "pyproject.toml was not read" in settings.notes[0]


@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("pyproject.toml", "[normcheck]"),
        ("pyproject.toml", "[tools.normcheck]"),
        ("pyproject.toml", "[tool.NormChek]"),
        (".normcheck.toml", ""),
        ("normcheck.toml.txt", ""),
    ],
)
def test_settings_that_would_not_be_read(project, name, heading):
    project.write(name, f'{heading}\nimpl = "k.py"')
    with pytest.raises(NormcheckError, match="would not be read"):
        with_defaults(Settings())


def test_a_key_that_a_heading_turns_into_an_option(project):
    project.write("normcheck.toml", "[impl-option]\nlanes = 4\nrequire-all = true")
    [note] = with_defaults(Settings()).notes
    assert "require-all follows the heading" in note
    project.write("normcheck.toml", "impl-option = {seed = 4}")
    assert with_defaults(Settings()).notes == ()


def test_other_tools_settings_are_left_alone(project):
    project.write("pyproject.toml", '[project]\nname = "normcheck"\n[tool.nbcheck]\nimpl = 1')
    assert with_defaults(Settings()) == Settings()


def test_paths_are_relative_to_the_file(project, monkeypatch):
    project.write("normcheck.toml", TEAM)
    project.write("pyproject.toml", '[tool.normcheck]\nimpl = "second choice"')
    project.write("specs/pyproject.toml", "someone else's, and not even TOML")
    monkeypatch.chdir("specs")
    settings = with_defaults(Settings())
    assert (settings.impl, settings.targets) == (("../kernels.py:no_half",), (Path("../specs"),))
    Path(".git").mkdir()
    assert with_defaults(Settings()) == Settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('imlp = "k.py"', "unknown key 'imlp'. Did you mean 'impl'?"),
        ('tight = "yes"', "tight must be true or false"),
        ("jobs = true", "jobs must be a whole number, not true"),
        ("impl = [1]", "impl must be a string"),
        ("\nimpl = k.py", "line 2"),
        ('jobs = 1\r\nimpl =\xa0"k.py"', r"""'impl =\xa0"k.py"'"""),
        ('timeout = "2.5"', 'must be a number, not the string "2.5"'),
        ("jobs = 1\n[tool.normcheck]\njobs = 2", "jobs is given twice"),
        ("min_passed = 1\nmin-passed = 2", "two spellings"),
        ('shard = "1/2"', "only on the command line"),
        ("[normcheck]\njobs = 1", "Take the line [normcheck] out"),
    ],
)
def test_mistakes(project, text, message):
    Path("normcheck.toml").write_bytes(text.encode())
    with pytest.raises(NormcheckError, match=r"^normcheck\.toml") as caught:
        with_defaults(Settings())
    assert message in str(caught.value)
