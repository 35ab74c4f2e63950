"""Plain torch references of the ops that Liger, flash-linear-attention, vLLM and quack ship.

Each comes with the means to make an example of its arguments, in any dtype.
"""

import math

import torch
import torch.nn.functional as F

ROWS, WIDTH, HEADS, HEAD, VOCABULARY = 6, 64, 4, 16, 50
EPS = 1e-6


def _normal(*shape, shift=0.0):
    return lambda dtype: (torch.randn(shape) + shift).to(dtype)


def _rotary(function, *rows):
    def table(dtype):
        angles = torch.randn(*rows, HEAD // 2)
        return function(torch.cat([angles, angles], -1)).to(dtype)

    return table


def _rows(function):
    return lambda dtype: function(torch.randn(ROWS, VOCABULARY), -1).to(dtype)


Rows, Gain, Scalar = _normal(ROWS, WIDTH), _normal(WIDTH, shift=1), _normal(1, shift=1)
Image, Channels = _normal(2, 8, 5, 3), _normal(8, shift=1)
Tokens, PerSample = _normal(2, 5, WIDTH), _normal(2, 1, WIDTH)
Query, Key, PerHead = _normal(2, HEADS, 5, HEAD), _normal(2, 2, 5, HEAD), _normal(HEAD, shift=1)
Cos, Sin = _rotary(torch.cos, 5), _rotary(torch.sin, 5)
Logits, Probabilities, Logarithms = (
    _normal(ROWS, VOCABULARY),
    _rows(F.softmax),
    _rows(F.log_softmax),
)
CENSUS = {}


def op(*arguments):
    """Each of the `arguments` makes one tensor of the example, given its dtype."""

    def add(reference):
        CENSUS[reference.__name__] = reference, arguments
        return reference

    return add


def example_of(name, dtype):
    torch.manual_seed(0)
    return tuple(make(dtype) for make in CENSUS[name][1])


def _mask(*shape):
    return lambda _: torch.rand(shape) > 0.3


def _integers(high, *shape):
    return lambda _: torch.randint(0, high, shape)


def _positive(*shape):
    return lambda _: torch.rand(shape) + 0.5


def _rms(x):
    x = x.float()
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPS)


def _rotated(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


# Norms.


@op(Rows, Gain)
def llama_rms_norm(x, weight):
    return weight * _rms(x).to(x.dtype)


@op(Rows, Gain, Gain)
def gemma_rms_norm_with_bias(x, weight, bias):
    return (_rms(x) * (1.0 + weight.float()) + bias.float()).type_as(x)


@op(Query, _normal(HEADS, 1, HEAD, shift=1))
def rms_norm_for_each_head(x, weight):
    return _rms(x).to(x.dtype) * weight


@op(Rows, Rows, Gain)
def fused_add_rms_norm(x, residual, weight):
    total = x + residual
    return _rms(total).to(x.dtype) * weight, total


@op(Rows, Gain)
def rms_norm_to_int8(x, weight):
    y = _rms(x) * weight
    scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    return (y / scale).round().clamp(-127, 127).to(torch.int8), scale


@op(Rows, Gain, Gain)
def layer_norm(x, weight, bias):
    wide = x.float()
    mean, variance = wide.mean(-1, keepdim=True), wide.var(-1, unbiased=False, keepdim=True)
    return ((wide - mean) / torch.sqrt(variance + 1e-5) * weight + bias).to(x.dtype)


@op(Image, Channels, Channels)
def group_norm(x, weight, bias):
    return F.group_norm(x.float(), 2, weight.float(), bias.float()).to(x.dtype)


@op(Rows, Rows, Gain)
def gated_rms_norm(x, z, weight):
    gated = (x.float() * F.silu(z.float())).unflatten(-1, (4, -1))
    return weight * _rms(gated).flatten(-2).to(x.dtype)


@op(Rows)
def l2_norm(x):
    return F.normalize(x.float(), dim=-1, eps=EPS).to(x.dtype)


@op(Rows)
def softmax(x):
    exponentials = torch.exp(x.float() - x.float().max(-1, keepdim=True).values)
    return (exponentials / exponentials.sum(-1, keepdim=True)).to(x.dtype)


@op(Rows, Rows, Gain)
def sigmoid_gated_rms_norm(x, gate, weight):
    return (_rms(x) * weight * gate.float().sigmoid()).to(x.dtype)


@op(Rows, Rows, Gain, Gain)
def gated_layer_norm(x, z, weight, bias):
    y = F.layer_norm(x.float(), x.shape[-1:], weight.float(), bias.float())
    return (y * z.float() * torch.sigmoid(z.float())).to(x.dtype)


@op(Tokens, PerSample, PerSample)
def modulated_rms_norm(x, scale, shift):
    return _rms(x).to(x.dtype) * (1 + scale) + shift


@op(Rows, Scalar, Gain, Gain)
def dynamic_tanh(x, alpha, gamma, beta):
    return gamma * torch.tanh(alpha * x) + beta


@op(Rows, Rows, Gain, Gain)
def norm_add_norm(x, residual, first, second):
    total = (_rms(x) * first).to(x.dtype) + residual
    return (_rms(total) * second).to(x.dtype), total


@op(_normal(ROWS * 4, 8), _mask(ROWS * 4, 1), Channels, Channels)
def masked_batch_norm(x, mask, weight, bias):
    wide, count = x.float(), mask.sum().clamp(min=1)
    mean = (wide * mask).sum(0) / count
    variance = ((wide - mean) ** 2 * mask).sum(0) / count
    return ((wide - mean) * torch.rsqrt(variance + 1e-5) * weight + bias).to(x.dtype)


@op(_normal(4, 8), _positive(4, 8), lambda _: torch.randint(1, 100, (4, 1)))
def merge_batch_statistics(means, variances, counts):
    total = counts.sum()
    mean = (means.float() * counts).sum(0) / total
    return mean, ((variances + (means.float() - mean) ** 2) * counts).sum(0) / total


@op(Image, Image, Channels, Channels)
def batch_norm_add_relu(x, residual, weight, bias):
    y = F.batch_norm(x.float(), None, None, weight.float(), bias.float(), training=True)
    return F.relu(y + residual).to(x.dtype)


@op(Rows)
def l1_norm(x):
    return (x / (x.float().abs().sum(-1, keepdim=True) + EPS)).to(x.dtype)


@op(Tokens)
def frobenius_norm(x):
    return x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-7)


@op(_normal(3, ROWS, WIDTH), _normal(WIDTH), Gain)
def attention_residuals(blocks, query, weight):
    scores = (_rms(blocks) * weight * query).mean(-1, keepdim=True)
    return (scores.softmax(0) * blocks).sum(0).to(blocks.dtype)


@op(Rows, _normal(3, shift=0.5), Scalar)
def poly_norm(x, weight, bias):
    wide = x.float()
    terms = weight[0] * _rms(wide**3) + weight[1] * _rms(wide**2) + weight[2] * _rms(wide)
    return (terms + bias).to(x.dtype)


@op(Rows, Rows, _mask(ROWS, WIDTH), Gain, Gain)
def dropout_add_norm(x, residual, kept, weight, bias):
    total = x.float() * kept / 0.9 + residual
    return F.layer_norm(total, x.shape[-1:], weight.float(), bias.float()).to(x.dtype)


# Softmaxes.


@op(Rows)
def soft_capped_softmax(x):
    return F.softmax(30.0 * torch.tanh(x.float() / 30.0), dim=-1).to(x.dtype)


@op(_normal(2, 3, 5, 24), _mask(2, 1, 5, 24))
def scaled_masked_softmax(scores, mask):
    return (scores.float() * 0.125).masked_fill(mask, -10000.0).softmax(-1).to(scores.dtype)


# Activations.


@op(Rows, Rows)
def swiglu(a, b):
    return F.silu(a) * b


@op(Rows, Rows)
def geglu(a, b):
    return F.gelu(a, approximate="tanh") * b


@op(Rows)
def squared_relu(x):
    return torch.relu(x).square()


@op(Rows)
def log_sigmoid(x):
    return F.logsigmoid(x) / 16


@op(Rows, Rows)
def swiglu_to_fp8(a, b):
    y = (F.silu(a.float()) * b).view(len(a), -1, 32)
    scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return (y / scale).clamp(-448, 448).view_as(a).to(torch.float8_e4m3fn), scale.squeeze(-1)


@op(Rows)
def silu_and_mul(x):
    half = x.shape[-1] // 2
    return F.silu(x[..., :half]) * x[..., half:]


@op(Rows)
def clamped_swiglu(x):
    gate, up = x[..., ::2].clamp(max=7.0), x[..., 1::2].clamp(-7.0, 7.0)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


@op(Rows)
def fat_relu(x):
    gate, up = x.chunk(2, dim=-1)
    return F.threshold(gate, 0.25, 0.0) * up


@op(Rows, Rows)
def pow_glu(gate, up):
    wide = gate.float()
    root = wide.clamp(min=1e-4).sqrt()
    powered = torch.where(wide > 0, wide.clamp(min=1e-4) ** (3 / (root + 1)), wide)
    return (powered * torch.sigmoid(wide) * up).to(gate.dtype)


# Rotary embeddings, and other movements.


@op(Query, Key, Cos, Sin)
def rope(q, k, cos, sin):
    return _rotated(q, cos, sin), _rotated(k, cos, sin)


@op(Query, Key, PerHead, PerHead, Cos, Sin)
def qk_norm_with_rope(q, k, q_weight, k_weight, cos, sin):
    q, k = _rms(q).to(q.dtype) * q_weight, _rms(k).to(k.dtype) * k_weight
    return _rotated(q, cos, sin), _rotated(k, cos, sin)


@op(_normal(ROWS, HEADS, HEAD), _integers(40, ROWS), _normal(40, HEAD))
def rope_with_positions(q, positions, cache):
    cos, sin = cache.index_select(0, positions).detach().unsqueeze(-2).chunk(2, dim=-1)
    even, odd = q[..., ::2], q[..., 1::2]
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), dim=-1).flatten(-2)


@op(Tokens)
def token_shift(x):
    return F.pad(x, (0, 0, 1, -1)) - x


# Losses.


@op(Logits, _integers(VOCABULARY, ROWS))
def cross_entropy(logits, target):
    return F.cross_entropy(logits.float(), target, ignore_index=-100, reduction="none")


@op(Logarithms, Probabilities)
def kl_divergence(log_q, p):
    return F.kl_div(log_q.float(), p.float(), reduction="batchmean")


@op(Logarithms, Logarithms)
def jensen_shannon(log_q, log_p):
    log_q, log_p = log_q.float(), log_p.float()
    log_m = torch.log(0.5 * (log_p.exp() + log_q.exp()))
    return 0.5 * (log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)).sum(-1)


@op(Probabilities, Probabilities)
def total_variation(p, q):
    return (p.float() - q.float()).abs().sum() / (2 * p.shape[0])


@op(
    _normal(2, 3, VOCABULARY),
    _integers(VOCABULARY, 2, 3),
    lambda _: torch.randn(2, 3) - math.log(VOCABULARY),
    lambda _: torch.randn(2),
    _mask(2, 3),
)
def grpo_loss(logits, tokens, old_log_p, advantages, mask):
    log_p = logits.float().log_softmax(-1).gather(-1, tokens.unsqueeze(-1)).squeeze(-1)
    ratio = torch.exp(log_p - old_log_p.detach())
    gain = advantages.detach().unsqueeze(1)
    return -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain) * mask
