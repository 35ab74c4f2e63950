"""What a comparison is asked to do."""

from dataclasses import dataclass

from normcheck._core.errors import NormcheckError


@dataclass(frozen=True)
class Options:
    atol: float | None = None
    rtol: float | None = None
    ulp: float | None = None
    exact: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    as_stored: bool = False
    allow_unwritten: bool = False
    attrs: bool = False
    follow_links: bool = False
    fail_worse: float | None = None

    def __post_init__(self) -> None:
        if self.fail_worse is not None and not self.fail_worse >= 1:
            raise NormcheckError(f"--fail-worse takes a factor from 1 up, not {self.fail_worse:g}.")
        for name, value in self.tolerance.items():
            if not value >= 0:
                raise NormcheckError(f"--{name} must be zero or more, not {value:g}.")
            if self.exact:
                raise NormcheckError(f"--exact and --{name} contradict each other. Drop one.")

    @property
    def tolerance(self) -> dict[str, float]:
        """The terms that were given."""
        terms = {"atol": self.atol, "rtol": self.rtol, "ulp": self.ulp}
        return {name: float(value) for name, value in terms.items() if value is not None}

    @property
    def by_bound(self) -> bool:
        """Whether the flags ask for nothing, so that the files' own allowed errors apply."""
        return not self.tolerance and not self.exact
