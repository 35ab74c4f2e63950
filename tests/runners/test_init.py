import shlex
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree
import zipfile
from importlib import metadata
from io import BytesIO
from pathlib import Path

import pytest
import yaml

from normcheck._core.errors import NormcheckError
from normcheck._jobs.config import with_defaults
from normcheck._jobs.selection import select
from normcheck._jobs.settings import Settings
from normcheck._runners import scaffold


@pytest.mark.parametrize(("language", "kernel"), [("python", "kernels.py"), ("c", "kernel.c")])
def test_the_project_passes_as_written_and_fails_when_broken(folder, language, kernel):
    folder.run("init", "--lang", language, "--source", "wheels/a #b.whl", status=0)
    workflow = yaml.safe_load((folder.path / scaffold.WORKFLOW).read_text())
    steps = workflow["jobs"]["verify"]["steps"]
    install, check, verify = (shlex.split(step["run"]) for step in steps if "run" in step)
    assert install == ["pip", "install", "wheels/a #b.whl"]
    folder.run(*check[1:], status=0)
    # Going through the other ops' cases takes seconds, so only one language pays for it.
    folder.run(*verify[1:], *["--op", "layer_norm"] * (language == "python"), status=0)
    cases = ElementTree.parse(folder.path / steps[-1]["with"]["path"]).findall(".//testcase")
    assert sum(case.find("skipped") is None for case in cases) > 30
    source = (folder.path / kernel).read_text()
    folder.write(kernel, source.replace(" + epsilon)", ") + epsilon"))
    folder.run("verify", "-k", "my_layer_norm/", "--op", "layer_norm", status=1)


def test_the_project_commits_its_golden_file_and_reads_it(folder, monkeypatch):
    folder.run("init", "--source", "a.whl", status=0)
    monkeypatch.chdir(folder.path)
    golden, spec = Path("golden/my_layer_norm.h5"), Path(scaffold.SPEC)
    written = {str(path) for path in Path().rglob("*") if path.is_file()}
    for name in ("normcheck.xml", "run.h5", "bundle/cases.wire", "__pycache__/kernels.pyc"):
        folder.write(name, "left by a run")
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard"], text=True
    )
    assert set(listed.split()) == written and str(golden) in written
    for path, message in ((spec, "is stale"), (golden, "truncated")):
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(NormcheckError, match=message), select(with_defaults(Settings())):
            pass


def test_within_a_checkout_that_has_a_gitignore(folder):
    (folder.path / ".git").mkdir()
    mine = folder.write("inner/.gitignore", "build/")
    printed = folder.run("init", "inner", status=0).text
    assert "Kept inner/.gitignore" in printed and mine.read_text() == "build/"
    assert "only at the top of the checkout" in printed


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflow_passes_actionlint():
    workflow = scaffold.starter_files("c", scaffold.InstallSource("a #b.whl"))[scaffold.WORKFLOW]
    subprocess.run(["actionlint", "-"], input=workflow, check=True)


@pytest.mark.parametrize(
    ("name", "text"), [("normcheck.toml", "# mine"), ("pyproject.toml", "[tool.normcheck]")]
)
def test_nothing_is_replaced_or_overruled(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(NormcheckError, match=name):
        scaffold.write_new_files(tmp_path, scaffold.starter_files("c", scaffold.InstallSource("x")))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, text)]


def test_a_failed_write_keeps_no_file(tmp_path):
    (tmp_path / ".github").write_text("a file in the way")
    with pytest.raises(NormcheckError, match="cannot write"):
        scaffold.write_new_files(tmp_path, scaffold.starter_files("c", scaffold.InstallSource("x")))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == [".github"]


def test_include_dir_holds_the_header(folder):
    printed = folder.run("init", "--include-dir", status=0).stdout.strip()
    assert (Path(printed) / "normcheck.h").is_file()
    assert not list(folder.path.iterdir())


def installed(folder, origin):
    """What pip leaves of an installation from `origin`."""
    info = "normcheck-9.dist-info"
    files = {"normcheck/a.py": "", f"{info}/METADATA": "Version: 9", f"{info}/INSTALLER": "pip"}
    files[f"{info}/direct_url.json"] = origin
    listed = [f"{name},sha256=x,1" for name in (*files, "../../../bin/normcheck")]
    for name, text in {**files, f"{info}/RECORD": "\n".join(listed)}.items():
        folder.write(name, text)
    return scaffold.source_of(metadata.PathDistribution(folder.path / info))


def test_ci_installs_from_the_same_commit(folder):
    origin = '{"url": "https://example.org/n.git", "vcs_info": {"vcs": "git", "commit_id": "ab1"}}'
    assert installed(folder, origin) == ("git+https://example.org/n.git@ab1", b"", False)


def test_a_local_installation_is_kept_as_a_wheel(folder):
    source = installed(folder, '{"url": "file:///gone", "dir_info": {}}')
    assert source.requirement == ".github/normcheck-9-py3-none-any.whl"
    assert zipfile.ZipFile(BytesIO(source.wheel)).namelist() == [
        "normcheck/a.py",
        "normcheck-9.dist-info/METADATA",
        "normcheck-9.dist-info/RECORD",
    ]


def test_an_upgrade_changes_only_the_step_that_installs_normcheck(folder):
    folder.run("init", "--source", "wheels/a #b.whl", status=0)
    workflow = folder.path / scaffold.WORKFLOW
    mine = workflow.read_text().replace("ubuntu-latest", "our-runner")
    workflow.write_text(mine)
    folder.run("init", "--upgrade", "--source", "git+https://example.org/normcheck@b2", status=0)
    mine = mine.replace("'wheels/a #b.whl'", "git+https://example.org/normcheck@b2")
    assert workflow.read_text() == mine

    mine += "      - run: pip install torch\n"
    workflow.write_text(mine)
    new = scaffold.InstallSource(".github/normcheck-9-py3-none-any.whl", b"a wheel")
    for _ in range(2):
        scaffold.upgrade(folder.path, new)
    mine = mine.replace("git+https://example.org/normcheck@b2", new.requirement)
    assert (workflow.read_text(), (folder.path / new.requirement).read_text()) == (mine, "a wheel")


def test_an_upgrade_does_not_guess_at_a_workflow_of_another_form(folder):
    assert "has no step" in folder.run("init", "--upgrade", status=2).text
    mine = "steps:\n  - run: pip install torch\n  - run: pip install -r requirements.txt\n"
    workflow = folder.write(scaffold.WORKFLOW, mine)
    assert "pip install a.whl" in folder.run("init", "--upgrade", "--source=a.whl", status=2).text
    assert workflow.read_text() == mine
