"""`capture` on distilgpt2, exported to ONNX plain and then optimized by ONNX Runtime.

    python -m benchmarks.exported

It needs torch, transformers and onnxruntime, and downloads 350 MB from the Hugging Face hub.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

from .models import text_inputs

NAME = "distilbert/distilgpt2"
NORMS = 13  # two in each of six blocks, and a last one


class HiddenStates(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(NAME, attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        mask = torch.ones_like(input_ids)
        return self.model(input_ids, attention_mask=mask, use_cache=False).last_hidden_state


def exports(ids: torch.Tensor) -> Iterator[str]:
    """Write m.onnx in one form after another, and name each."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime.transformers import optimizer

    model = HiddenStates().eval()
    for opset, form in ((14, "opset 14, norms spelt out"), (17, "opset 17")):
        torch.onnx.export(
            model, (ids,), "m.onnx", input_names=["input_ids"], opset_version=opset, dynamo=False
        )
        yield form
    optimized = optimizer.optimize_model("m.onnx", "gpt2", num_heads=12, hidden_size=768)
    optimized.save_model_to_file("m.onnx")
    del optimized
    yield "optimized by ONNX Runtime"


def normcheck(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "normcheck", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def measure(form: str, out: str) -> bool:
    """Print one row, and say whether every norm was captured and passed."""
    captured = normcheck("capture", "m.onnx", "--input", "ids.npy", "--out", out)
    verified = normcheck("verify", out, "--impl", "onnxruntime", "--json", f"{out}.json")
    if captured.returncode or verified.returncode:
        print(captured.stdout, captured.stderr, verified.stdout, verified.stderr, file=sys.stderr)
        return False
    cases = json.loads(Path(f"{out}.json").read_text())["cases"]
    passed = Counter(case["op"] for case in cases if case["status"] == "pass")
    counts = ", ".join(f"{number} {op}" for op, number in sorted(passed.items()))
    print(f"| {form} | {counts} | {captured.stdout.count('Not captured')} |", flush=True)
    return passed["layer_norm"] + passed["add_layer_norm"] == NORMS


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("| model | captured, and passed on ONNX Runtime | kinds not captured |\n|---|---|---|")
    ids = text_inputs(NAME, decoder=False)["input_ids"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.save("ids.npy", ids.numpy())
        outcomes = [measure(form, f"specs{n}") for n, form in enumerate(exports(ids))]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
