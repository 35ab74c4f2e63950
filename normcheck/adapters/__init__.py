"""The ways to reach a kernel. All of them carry the same wire format."""

from normcheck.adapters.adapter import Adapter
from normcheck.adapters.launch import BUILT_IN, open_adapter
from normcheck.adapters.target import Answer, Target

__all__ = ["BUILT_IN", "Adapter", "Answer", "Target", "open_adapter"]
