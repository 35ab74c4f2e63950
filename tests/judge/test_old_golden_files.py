from dataclasses import replace

import normcheck
from normcheck._jobs import generate
from normcheck._judge import reference


def test_another_releases_bound_fails_no_sound_kernel(project, monkeypatch):
    right = reference.pieces

    def narrower(*arguments, **keywords):
        pieces = right(*arguments, **keywords)
        return [replace(piece, allowed=piece.allowed / 1000) for piece in pieces]

    monkeypatch.setattr(reference, "pieces", narrower)
    normcheck.generate(out="current")
    monkeypatch.setattr(generate, "REVISION", 1)
    normcheck.generate(out="older")
    project.verify("current", "--impl", "kernels.py", status=1)
    project.verify("older", "--impl", "kernels.py", status=0)
