"""Each case as a pytest test. Loaded by every pytest run, so it imports nothing until asked."""

import pytest

_FLAGS = {
    "target": "a golden file, a spec or a folder of either",
    "suite": "a shipped suite: upstream, standard or large",
    "k": "only ids that contain this; * is the only wildcard",
    "impl": "the implementation, as for `normcheck verify --impl`",
    "impl-option": "KEY=VALUE for the implementation",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("normcheck")
    group.addoption(
        "--normcheck",
        action="store_true",
        help="add a test for each case that a bare `normcheck verify` would check",
    )
    for name, text in _FLAGS.items():
        flag = f"--normcheck-{name}"
        group.addoption(flag, action="append", metavar="VALUE", help=f"{text} (repeats)")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "normcheck: a case of normcheck")
    flags = {name: config.getoption(f"--normcheck-{name}") for name in _FLAGS}
    if config.getoption("--normcheck") or any(flags.values()):
        from normcheck._pytest_cases import CaseCollection

        config.pluginmanager.register(CaseCollection(flags))
