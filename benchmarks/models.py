"""`check_model` on three pretrained models in three dtypes, sound and with a fault in one layer.

    python -m benchmarks.models

It needs torch and transformers, and downloads 700 MB from the Hugging Face hub.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
import transformers
from torch import nn

import normcheck

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
TEXT = (
    "The ferry left the harbour an hour late, because fog had closed the channel. By noon the sky "
    "was clear, and the passengers on the upper deck could count 14 islands to the north."
)


def text_inputs(name: str, decoder: bool) -> dict[str, torch.Tensor]:
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    return {"input_ids": ids, **({"decoder_input_ids": ids} if decoder else {})}


def picture(name: str) -> dict[str, torch.Tensor]:
    """Smooth patches with some grain, in the range of a normalized photograph."""
    torch.manual_seed(0)
    patches = nn.functional.interpolate(torch.randn(1, 3, 14, 14), size=224, mode="bicubic")
    return {"pixel_values": patches + 0.1 * torch.randn_like(patches)}


def statistics_lose_their_tail(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """A layer or RMS norm whose sums stop 64 elements short."""
    wide, centred = x.float(), isinstance(layer, nn.LayerNorm)
    if centred:
        wide = wide - wide[..., :-64].sum(-1, keepdim=True) / x.shape[-1]
    variance = wide[..., :-64].square().sum(-1, keepdim=True) / x.shape[-1]
    y = wide * torch.rsqrt(variance + (layer.eps if centred else layer.variance_epsilon))
    return (y * layer.weight + (layer.bias if centred else 0)).to(layer.weight.dtype)


def beta_before_gamma(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    tensors = layer.running_mean, layer.running_var, layer.weight, layer.bias * layer.weight
    return nn.functional.batch_norm(x, *tensors, eps=layer.eps)


MODELS = {
    "distilbert/distilgpt2": (
        partial(text_inputs, decoder=False),
        "h.3.ln_2",
        statistics_lose_their_tail,
    ),
    "google-t5/t5-small": (
        partial(text_inputs, decoder=True),
        "decoder.block.2.layer.1.layer_norm",
        statistics_lose_their_tail,
    ),
    "microsoft/resnet-50": (
        picture,
        "encoder.stages.2.layers.1.layer.1.normalization",
        beta_before_gamma,
    ),
}


@contextmanager
def planted(layer: nn.Module, fault: Callable[..., torch.Tensor]) -> Iterator[None]:
    layer.forward = partial(fault, layer)
    yield
    del layer.forward


def measure(name: str, dtype: torch.dtype) -> bool:
    """Print one row, and say whether all is as it should be."""
    make_inputs, place, fault = MODELS[name]
    model = transformers.AutoModel.from_pretrained(name, dtype=dtype).eval()
    inputs = {k: v.to(dtype) if v.is_floating_point() else v for k, v in make_inputs(name).items()}
    layers = {path for path, layer in model.named_modules() if "Norm" in type(layer).__name__}

    start = time.process_time()
    sound = normcheck.check_model(model, **inputs)
    seconds = time.process_time() - start
    with planted(model.get_submodule(place), fault):
        faulty = normcheck.check_model(model, **inputs)

    passed = {result.case.id for result in sound.cases if result.status == "pass"}
    failed = [result.case.id for result in faulty.cases if result.status == "fail"]
    cells = (
        name.partition("/")[2],
        str(dtype).removeprefix("torch."),
        f"{len(passed & layers)} of {len(layers)}",
        f"{max(result.max_ratio for result in sound.cases):.0%}",
        "in its layer alone" if failed == [place] else f"in {failed}",
        ", ".join(finding.code for finding in faulty.findings),
        f"{seconds:.1f}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    if sound.exit_status:
        print(sound, file=sys.stderr)
    return sound.exit_status == 0 and passed == layers and failed == [place]


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| model | dtype | layers passed | bound used | fault found | finding | CPU seconds |")
    print("|---|---|---|---|---|---|---|")
    return 0 if all([measure(name, dtype) for name in MODELS for dtype in DTYPES]) else 1  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
