"""Each case as a pytest test. Loaded by every pytest run, so it imports nothing until asked."""

from __future__ import annotations  # pytest 6 has no pytest.Parser

import re

import pytest

_FLAGS = {
    "target": "a golden file, a spec or a folder of either",
    "suite": "a shipped suite: upstream, standard, large, guards, serving or edge",
    "k": "only ids that contain this; * is the only wildcard",
    "impl": "the implementation, as for `normcheck verify --impl`",
    "impl-option": "KEY=VALUE for the implementation",
}
_NODE_ID = re.compile(r"(?:\.\./)*(normcheck::.+)")  # as printed, also in a subfolder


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
    # No file stands behind the node id of a case, so pytest must not look for one.
    node_ids = [found[1] for arg in config.args if (found := _NODE_ID.fullmatch(str(arg)))]
    config.args[:] = [arg for arg in config.args if not _NODE_ID.fullmatch(str(arg))]
    if config.getoption("--normcheck") or any(flags.values()) or node_ids:
        from normcheck._api.pytest_cases import CaseCollection

        config.pluginmanager.register(CaseCollection(flags, node_ids))
