# isort: off
from normcheck._core.findings import DataKind as DataKind
from normcheck._core.findings import DATA_KINDS as DATA_KINDS
from normcheck._core.findings import Excess as Excess
from normcheck._core.findings import Failure as Failure
