# ruff: noqa
# fmt: off
from normcheck._core.output_files import encoded as encoded  # MOVED
from normcheck._core.output_files import is_stream as is_stream  # MOVED
from normcheck._core.output_files import mode_of as mode_of  # MOVED
from normcheck._core.output_files import replacing as replacing  # MOVED
from normcheck._core.output_files import write_text as write_text  # MOVED
from normcheck._core.output_files import writing as writing  # MOVED
__all__ = ["encoded", "is_stream", "mode_of", "replacing", "write_text", "writing"]
