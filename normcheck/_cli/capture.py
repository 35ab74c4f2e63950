"""The command `capture`."""

from pathlib import Path
from typing import Annotated

from normcheck._cli.options import argument, option
from normcheck._core.errors import NormcheckError

Model = Annotated[Path, argument("MODEL.onnx", "The model to run.")]
Inputs = Annotated[
    list[str] | None, option("--input", "NAME=FILE.npy", "One of the model's inputs. Repeat it.")
]
Folder = Annotated[Path, option("--out", "DIR", "Where to write the specs.")]


def capture_command(model: Model, inputs: Inputs = None, out: Folder = Path("captured")) -> None:
    """Write a spec for each norm layer of an ONNX model, with the data that it really sees.

    A spec is written only if the model's own output passes it. Whatever else normalizes is
    listed. For a torch module, call normcheck.capture from Python.

    Example:

        normcheck capture model.onnx --input input_ids=ids.npy --out captured
    """
    from collections import Counter

    from normcheck._models.layers import Layer, in_words
    from normcheck._models.specs import SpecFolder
    from normcheck._reports.console import make_console, print_line, print_wrapped
    from normcheck._reports.text import count, shell_command

    try:
        from normcheck._models.onnx_run import layers_of
    except ImportError as error:
        raise NormcheckError(
            f"capture needs onnx and onnxruntime ({error}). Install the extra, from normcheck's "
            "source folder: pip install '.[onnxruntime]'"
        ) from None

    found = list(layers_of(model, inputs or ()))
    layers = [each for each in found if isinstance(each, Layer)]
    console = make_console()
    for sentence in in_words("Not captured", (e for e in found if not isinstance(e, Layer))):
        print_wrapped(console, sentence)
    if not found:
        raise NormcheckError(
            f"{model} has no norm layer. An exporter may have folded its batch norms into the "
            "convolutions."
        )
    if not layers:
        raise NormcheckError(f"{model}: no norm layer was captured.")
    with SpecFolder(out) as folder:
        for layer in layers:
            folder.add(layer)
        folder.finish()
    ops = ", ".join(f"{n} {op}" for op, n in Counter(x.data.case.op for x in layers).items())
    print_wrapped(console, f"Wrote {count(len(layers), 'spec')} to {out}/: {ops}. Check a kernel:")
    print_line(console, "  ", shell_command(["normcheck", "verify", str(out), "--impl", "IMPL"]))
