import ast
import os
import re
import subprocess
import sys
import sysconfig

import pytest

IMPORTERS = {
    "yaml": {"_spec"},
    "h5py": {"_store", "_arrays"},
    "rich": {"_reports", "_diff"},
    "typer": {"_cli"},
}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way(repository):
    page = (repository / "docs/internals/architecture.md").read_text()
    table = re.findall(r"^\| (`.*?) \|", page, re.M)
    rows = {name: row for row, cell in enumerate(table) for name in re.findall(r"`(\w+)`", cell)}
    package = repository / "normcheck"
    for file in package.rglob("*.py"):
        own = file.relative_to(package).parts[0].removesuffix(".py")
        if own in ("__init__", "__main__"):
            continue
        for top, *rest in imports(file):
            assert own in IMPORTERS.get(top, {own}), f"{file} imports {top}"
            if top == "normcheck":
                assert rows[rest[0]] <= rows[own], f"{file} imports {rest[0]}"


def test_the_internals_name_only_files_that_exist(repository):
    folders = [repository / name for name in ("normcheck", "tests", "benchmarks")]
    files = [file.as_posix() for folder in folders for file in folder.rglob("*.py")]
    for page in (repository / "docs/internals").glob("*.md"):
        for name in re.findall(r"`([\w/]+\.py)`", page.read_text()):
            assert any(file.endswith(f"/{name}") for file in files), f"{page.name} names {name}"


def test_all_but_the_public_names_look_private(repository):
    package = repository / "normcheck"
    names = {file.relative_to(package).parts[0] for file in package.rglob("*.py")}
    assert {name for name in names if name[0] != "_"} == {
        "libraries",
        "pytest_plugin.py",
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_in_an_empty_folder(repository, tmp_path, source):
    def run(*command, **keywords):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip = (sys.executable, "-m", "pip", "--quiet")
    build = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        run(*pip, "wheel", *build, "--wheel-dir", tmp_path, repository)
        [origin] = tmp_path.glob("*.whl")
    elif (repository / ".git").exists():
        origin = f"git+{repository.as_uri()}"
    else:
        pytest.skip("this is no git checkout")
    run(*pip, "install", *build, "--target", tmp_path / "site", origin)

    # Without the site module, the checkout's editable install is out of sight.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    normcheck, env = (sys.executable, "-S", "-m", "normcheck"), {**os.environ, "PYTHONPATH": path}
    for name in ("upstream", "own"):
        (tmp_path / name).mkdir()
    run(*normcheck, "generate", cwd=tmp_path / "upstream", env=env)
    printed = run(
        *normcheck, "verify", "-v", "--html", "a.html", cwd=tmp_path / "upstream", env=env
    )
    assert printed.count("paddle_lite_batch_norm/") >= 324
    run(*normcheck, "init", "--lang", "c", cwd=tmp_path / "own", env=env)
    run(*normcheck, "verify", cwd=tmp_path / "own", env=env)
