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
    assert with_defaults(Settings(impl=("./kernels.py:no_half",))).known_failures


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
    ],
)
def test_mistakes(project, text, message):
    Path("normcheck.toml").write_text(text)
    with pytest.raises(NormcheckError, match=r"^normcheck\.toml") as caught:
        with_defaults(Settings())
    assert message in str(caught.value)
