"""A sound kernel and two faulty ones for any reference."""

import torch


def _as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def fused(reference, example):
    """It loads everything into float32, and rounds only what it stores."""
    dtypes = [output.dtype for output in _as_tuple(reference(*example))]

    def kernel(*arguments):
        wide = (each.float() if each.is_floating_point() else each for each in arguments)
        outputs = _as_tuple(reference(*wide))
        return tuple(output.to(dtype) for output, dtype in zip(outputs, dtypes, strict=True))

    return kernel


def _scaled_at_the_end(tensor, error):
    factors = torch.ones(tensor.numel())
    factors[-max(tensor.numel() // 8, 1) :] += error
    return (tensor.float() * factors.view(tensor.shape)).to(tensor.dtype)


def with_fault(sound, error):
    def kernel(*arguments):
        *others, last = sound(*arguments)
        return *others, _scaled_at_the_end(last, error)

    return kernel


def with_gradient_fault(sound, error):
    def kernel(first, *others):
        if first.requires_grad:
            first.register_hook(lambda gradient: _scaled_at_the_end(gradient, error))
        return sound(first, *others)

    return kernel
