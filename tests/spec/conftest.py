import pytest

from normcheck._core.errors import NormcheckError
from normcheck._spec.loader import load_spec


@pytest.fixture
def load(folder):
    """The plans of a spec that is given as text."""
    return lambda text, **options: load_spec(folder.write("s.yaml", text), **options).cases


@pytest.fixture
def refusal(load, folder):
    """The message with which a spec is refused, from the file's name on."""

    def refused(text, **options):
        with pytest.raises(NormcheckError) as caught:
            load(text, **options)
        return str(caught.value).replace(f"{folder.path}/", "")

    return refused
