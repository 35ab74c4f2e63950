"""`check_model`, `capture` and `verify` on torch modules."""

import resource
from functools import partial
from itertools import product

import pytest

import normcheck

pytestmark = pytest.mark.runtimes


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def rms_class(torch):
    class HandWrittenRMSNorm(torch.nn.Module):
        def __init__(self, width, offset=0):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.rand(width) + 0.5)
            self.variance_epsilon, self.offset = 1e-6, offset

        def forward(self, hidden):
            wide = hidden.float()
            wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)
            return (wide * (self.offset + self.weight.float())).to(hidden.dtype)

    return HandWrittenRMSNorm


@pytest.fixture
def model(torch, rms_class):
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(3, 8, 1),
        nn.BatchNorm2d(8),
        nn.GroupNorm(2, 8),
        nn.Flatten(2),
        nn.LayerNorm(20),
        rms_class(20),
        rms_class(20, offset=1),
    ).eval()


def by_id(report, field):
    return {result.case.id: field(result) for result in report.cases}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_every_layer_is_found_and_a_fault_is_placed_in_its_own(torch, model, dtype):
    dtype = getattr(torch, dtype)
    model, x = model.to(dtype), torch.randn(2, 3, 4, 5).to(dtype)
    report = normcheck.check_model(model, x)
    report.assert_passed()
    assert by_id(report, lambda result: result.case.op) == {
        "1": "batch_norm",
        "2": "group_norm",
        "4": "layer_norm",
        "5": "rms_norm",
        "6": "rms_norm",
    }
    assert report.cases[-1].case.attrs["gamma_offset"] == 1

    def gamma_twice(layer, hidden):
        return type(layer).forward(layer, hidden) * layer.weight

    model[5].forward = partial(gamma_twice, model[5])
    report = normcheck.check_model(model, x)
    assert [name for name, s in by_id(report, lambda r: r.status).items() if s != "pass"] == ["5"]
    assert report.findings[0].code == "affine"


def test_a_run_in_training_mode_leaves_the_model_as_it_was(torch, model):
    before = {name: value.clone() for name, value in model.train().state_dict().items()}
    report = normcheck.check_model(model, torch.randn(4, 3, 4, 5))
    assert report and report.cases[0].case.op == "batch_norm_train"
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_a_norm_that_no_op_computes_is_listed(torch):
    class OddNorm(torch.nn.Module):
        def forward(self, x):
            return torch.sin(7 * x / x.abs().sum(-1, keepdim=True).sqrt())

    model, x = torch.nn.Sequential(torch.nn.LayerNorm(8), OddNorm()), torch.randn(3, 8)
    report = normcheck.check_model(model, x)
    assert report.exit_status == 2 and "1 (OddNorm)" in report.problems[0]
    assert "OddNorm" in str(report)
    assert normcheck.check_model(model, x, skip="OddNorm").exit_status == 0


def test_a_functional_call_inside_a_block_is_judged(torch):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(8, 8)

        def forward(self, x):
            return x + self.linear(torch.nn.functional.layer_norm(x, (8,)))

    report = normcheck.check_model(Block(), torch.randn(3, 8))
    assert by_id(report, lambda result: result.status) == {"Block:layer_norm": "pass"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_captured_specs_hold_any_kernel_to_the_models_data(torch, model, folder, dtype):
    dtype = getattr(torch, dtype)
    model, x = model.to(dtype), torch.randn(2, 3, 4, 5).to(dtype)
    specs = normcheck.capture(model, x, out=folder.path / "captured")
    assert [spec.name for spec in specs] == [f"{n}.yaml" for n in (1, 2, 4, 5, 6)]
    assert folder.verify("captured", "--impl=numpy", status=0)["summary"]["pass"] == 5
    [data] = folder.cases(specs[0].read_text().replace("file: ", "file: captured/"))
    assert (data.inputs["x"].astype("f4") == model[0](x).detach().float().numpy()).all()


def test_a_module_is_a_kernel(torch, rms_class):
    assert normcheck.verify(impl=rms_class(48), dtype=[torch.float32, torch.bfloat16])

    class SloppyRMSNorm(rms_class):
        def forward(self, x):
            return (
                self.weight * x / (x.pow(2).mean(-1, keepdim=True).sqrt() + self.variance_epsilon)
            )

    assert normcheck.verify(impl=SloppyRMSNorm(48)).findings[0].code == "epsilon"


def test_a_batch_norm_of_rows_in_training_is_a_kernel(torch):
    assert normcheck.verify(impl=torch.nn.BatchNorm1d(16).train())


def test_an_epsilon_that_no_data_show_is_the_ops_default(torch):
    class Unit(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.normalize(x, dim=-1)

    report = normcheck.verify(impl=Unit())
    assert report and "l2_norm, epsilon 1e-12" in report.notes[0]


def test_a_norm_before_an_activation_that_no_op_has_is_judged_alone(torch):
    class LayerNormAct(torch.nn.LayerNorm):
        def forward(self, x):
            return self.act(super().forward(x))

    for act in (torch.nn.GELU(), torch.nn.LeakyReLU(0.3)):
        layer = LayerNormAct(16)
        layer.act = act
        report = normcheck.check_model(layer, torch.randn(4, 16))
        assert report and [each.case.id for each in report.cases] == ["LayerNormAct:layer_norm"]


def test_torchs_own_function_is_a_kernel(torch):
    function = torch.nn.functional.layer_norm
    report = normcheck.verify(impl=function, dtype="float32", max_elements=600)
    assert report and report.summary["pass"] > 20


def test_skip_takes_whole_names_classes_and_modules(torch):
    nn = torch.nn
    blocks = [nn.Sequential(nn.LayerNorm(8)) for _ in range(11)]
    model, x = nn.Sequential(*blocks, nn.RMSNorm(8)), torch.randn(4, 8)
    every = {*(f"{number}.0" for number in range(11)), "11"}

    def skipped(skip):
        report = normcheck.check_model(model, x, skip=skip)
        return every - {result.case.id for result in report.cases}

    assert skipped("1") == skipped("1.0") == skipped(blocks[1]) == {"1.0"}
    assert skipped(nn.RMSNorm) == skipped("RMSNorm") == skipped(["*RMS*"]) == {"11"}
    assert skipped("1*") == {"1.0", "10.0", "11"}
    assert (
        "skip='Norm' names no norm layer" in normcheck.check_model(model, x, skip="Norm").notes[0]
    )
    for wrong in (3, "", nn.LayerNorm(8)):
        with pytest.raises(normcheck.NormcheckError, match="`skip` takes names"):
            skipped(wrong)


@pytest.mark.parametrize(("held", "status"), [("weight", 0), ("weight bias", 1), ("", 1)])
def test_only_a_layer_norm_with_a_gain_alone_may_be_an_rms_norm(torch, held, status):
    class UncentredLayerNorm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.eps = 1e-5
            for name in held.split():
                setattr(self, name, torch.nn.Parameter(torch.rand(64) + 0.5))

        def forward(self, x):
            y = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)
            return y * getattr(self, "weight", 1) + getattr(self, "bias", 0)

    assert normcheck.check_model(UncentredLayerNorm(), torch.randn(8, 64) + 1).exit_status == status
    assert normcheck.verify(impl=UncentredLayerNorm()).exit_status == status


def test_a_capture_replaces_only_an_untouched_one(torch, tmp_path):
    model = torch.nn.Sequential(torch.nn.LayerNorm(16), torch.nn.RMSNorm(16))
    for _ in range(2):
        normcheck.capture(model, torch.randn(4, 16), out=tmp_path)
    for name in ("1.yaml", "1.x.npy"):
        whole = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(whole + b"# mine\n")
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(normcheck.NormcheckError, match=f"{name} is not a captured"):
            normcheck.capture(model, torch.randn(4, 16), out=tmp_path)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        (tmp_path / name).write_bytes(whole)


def test_a_capture_that_cannot_be_written_whole_replaces_nothing(torch, tmp_path):
    model = torch.nn.Sequential(torch.nn.LayerNorm(16))
    normcheck.capture(model, torch.randn(32, 16), out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        with pytest.raises(normcheck.NormcheckError, match="File too large"):
            normcheck.capture(model, torch.randn(32, 16), out=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def stock_layers(nn):
    """Each of torch's norms under each option of its constructor, with the shapes that it takes."""
    both = (True, False)
    for kind, spatial in {"1d": (5,), "2d": (3, 5), "3d": (2, 3, 5)}.items():
        for affine, tracks, momentum in product(both, both, (0.1, None)):
            options = {"eps": 1e-3, "momentum": momentum, "affine": affine}
            options["track_running_stats"] = tracks
            yield getattr(nn, f"BatchNorm{kind}")(6, **options), [(4, 6, *spatial)]
            shapes = [(4, 6, *spatial), (6, *spatial)]
            yield getattr(nn, f"InstanceNorm{kind}")(6, **options), shapes
    yield nn.BatchNorm1d(6), [(9, 6)]
    yield nn.SyncBatchNorm(6, momentum=None), [(4, 6, 5), (2, 6, 2, 2, 2, 3)]
    for sizes, affine in product([5, (3, 5), (1, 5), (2, 3, 5)], both):
        inner = (sizes,) if sizes == 5 else sizes
        shapes = [inner, (4, *inner), (2, 2, 2, 2, 2, *inner)]
        yield from ((nn.LayerNorm(sizes, 1e-3, affine, bias), shapes) for bias in both)
        yield from ((nn.RMSNorm(sizes, eps, affine), shapes) for eps in (None, 1e-3))
    for groups, affine in product((1, 3), both):
        yield nn.GroupNorm(groups, 6, 1e-3, affine), [(4, 6), (2, 6, 3, 5), (2, 6, 2, 2, 2, 3)]
    for size in (1, 2, 5):
        yield nn.LocalResponseNorm(size, 0.5, 0.6, 2), [(2, 6, 5), (2, 6, 2, 2, 2, 3)]
    for kind, dim in product((nn.Softmax, nn.LogSoftmax, nn.Softmin), (None, 0, -1)):
        yield kind(dim), [(7,), (4, 6), (2, 6, 5), (2, 6, 3, 5), (2, 6, 2, 2, 2, 3)]
    yield nn.Softmax2d(), [(6, 3, 5), (2, 6, 3, 5)]


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize("training", [True, False])
def test_no_stock_layer_is_misread(torch, training):
    wrong = []
    for layer, shapes in stock_layers(torch.nn):
        for tensor in layer.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) * 3 + 0.5)
        for shape in shapes:
            report = normcheck.check_model(layer.train(training), torch.randn(shape) / 20 + 0.02)
            if report.exit_status or len(report.cases) != 1:
                wrong.append((layer, shape, report.problems, repr(report)))
    assert not wrong


def test_a_half_rms_norm_has_the_default_epsilon_of_this_torch(torch):
    for dtype in (torch.float16, torch.bfloat16):
        assert normcheck.check_model(
            torch.nn.RMSNorm(8).to(dtype), torch.randn(3, 8).to(dtype) / 999
        )


def in_a_block(torch, function):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.LayerNorm(8)

        def forward(self, x):
            return function(self.first(x) + 1)

    return normcheck.check_model(Block(), torch.randn(2, 4, 8))


def test_torchs_functions_are_judged_in_every_spelling(torch):
    functional = torch.nn.functional
    spellings = [
        ("softmax", lambda x: x.softmax(1)),
        ("softmax", lambda x: torch.softmax(x.half(), dim=-1, dtype=torch.float32)),
        ("softmax", lambda x: torch.special.softmax(x, 0)),
        ("softmax", lambda x: functional.softmin(x, 2)),
        ("log_softmax", lambda x: functional.log_softmax(x, 1)),
        ("l2_norm", functional.normalize),
        ("l2_norm", lambda x: functional.normalize(x, dim=(0, 2), eps=5.0)),
        ("layer_norm", lambda x: torch.layer_norm(x / 99, (4, 8))),
        ("rms_norm", lambda x: torch.rms_norm(x / 999, (8,))),
        ("group_norm", lambda x: torch.group_norm(x, 2, eps=0.1)),
    ]
    for op, function in spellings:
        report = in_a_block(torch, function)
        assert report and [each.case.op for each in report.cases] == ["layer_norm", op], op


def test_what_normalizes_by_hand_is_named_and_nothing_else(torch):
    norms = [
        lambda x: x / x.norm(dim=-1, keepdim=True),
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        lambda x: x - x.exp().sum(-1, keepdim=True).log(),
        lambda x: x * (x.square().sum(-1, keepdim=True) + 1e-6) ** -0.5,
        lambda x: (x - x.mean()).div_(x.std()),
        lambda x: x * (1 / x.var(1, keepdim=True).clamp(min=0).sqrt()).expand_as(x),
        lambda x: x.mean(1) / x.mean(1).norm(dim=1, keepdim=True),
        lambda x: torch.nn.functional.normalize(x, p=1),
        lambda x: x / x.abs().amax(-1, keepdim=True),
        lambda x: x / torch.max(x.abs().max(), torch.tensor(1e-6)),
        lambda x: x * torch.rsqrt(x.square() @ torch.ones(8, 1)),
        lambda x: x / torch.nn.functional.linear(x * x, torch.full((8, 8), 1 / 8)).sqrt(),
        lambda x: x / (torch.ones(1, 4) @ x.abs()),
        lambda x: x / (x[..., None, :] @ x[..., None]).squeeze(-1).sqrt(),
    ]
    for number, function in enumerate(norms):
        assert "Not judged: Block" in in_a_block(torch, function).problems[0], number
    others = [
        lambda x: x * x.mean(1, keepdim=True).sigmoid(),
        lambda x: x.sum(1) / torch.ones_like(x).sum(1),
        lambda x: (x.std(), x / 3),
        lambda x: x - x.amax(-1, keepdim=True),
        lambda x: x / (x @ torch.randn(8, 1)).exp(),
        lambda x: torch.sparse.mm(torch.eye(4).to_sparse(), x[0]) @ torch.eye(8).to_sparse(),
    ]
    for number, function in enumerate(others):
        assert in_a_block(torch, function), number


def test_cross_map_lrn_is_judged_as_lrn(torch):
    report = normcheck.check_model(torch.nn.CrossMapLRN2d(5, alpha=1.0), torch.randn(1, 16, 4, 4))
    assert [result.case.op for result in report.cases] == ["lrn"]


def test_fused_kernels_that_cannot_be_watched_are_noted(torch):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    report = normcheck.check_model(layer, torch.randn(2, 5, 8))
    notes = " ".join(report.notes)
    assert report and "one fused kernel" in notes and "self_attn (multi_head_attention" in notes


def test_a_norm_inside_one_of_torchs_functions_is_noted(torch):
    report = in_a_block(torch, lambda x: torch.nn.functional.cosine_similarity(x, x + 1))
    assert report and "(cosine_similarity): its norm is inside" in " ".join(report.notes)


def test_compiled_code_does_not_pass_for_judged(torch):
    model, x = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.RMSNorm(8)), torch.randn(3, 8)
    model[1].forward = torch.compile(model[1].forward, backend="eager")
    report = normcheck.check_model(model, x)
    assert report.summary["pass"] == 1 and "1 (RMSNorm): it is compiled" in report.problems[0]


@pytest.mark.parametrize(("setting", "gate_first"), [("group_size", True), ("n_groups", False)])
def test_a_gated_rms_norm_in_groups(torch, tmp_path, folder, setting, gate_first):
    class RMSNormGated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.eps = torch.nn.Parameter(torch.rand(48) + 0.5), 1e-6
            setattr(self, setting, 16 if setting == "group_size" else 3)

        def forward(self, x, gate, groups=3):
            gate = torch.nn.functional.silu(gate)
            x = (x * gate if gate_first else x).unflatten(-1, (groups, -1))
            y = (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)).flatten(-2)
            return y * self.weight if gate_first else y * self.weight * gate

    layer, inputs = RMSNormGated(), torch.randn(2, 2, 5, 48)
    report = normcheck.check_model(layer, *inputs)
    assert report and "gated_rms_norm, 3 groups" in report.notes[0]
    normcheck.capture(layer, *inputs, out=tmp_path / "got")
    folder.verify("got", "--impl=numpy", status=0)
    layer.forward = partial(layer.forward, groups=1)
    assert normcheck.check_model(layer, *inputs).exit_status == 1


@pytest.mark.parametrize("types", [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_a_gate_may_have_another_type_than_x(torch, types):
    class RMSNormGated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.eps = torch.nn.Parameter(torch.rand(48).bfloat16() + 0.5), 1e-6

        def forward(self, x, gate, width=48):
            h = x.float() * torch.nn.functional.silu(gate.float())
            y = h * torch.rsqrt(h[..., :width].square().mean(-1, keepdim=True) + self.eps)
            return self.weight * y.to(x.dtype)

    layer = RMSNormGated()
    inputs = [torch.randn(5, 48).to(getattr(torch, name)) for name in types]
    report = normcheck.check_model(layer, *inputs)
    assert report and report.cases[0].case.op == "gated_rms_norm"
    layer.forward = partial(layer.forward, width=32)
    assert normcheck.check_model(layer, *inputs).exit_status == 1


def test_a_layer_whose_output_fails_its_spec_is_not_captured(torch, tmp_path):
    model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.RMSNorm(8))
    model[1].forward = lambda x: x / 2
    with pytest.warns(UserWarning, match=r"1 \(RMSNorm\): its output is not that of rms_norm"):
        specs = normcheck.capture(model, torch.randn(3, 8), out=tmp_path)
    assert specs == [*tmp_path.glob("*.yaml")] == [tmp_path / "0.yaml"]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_layer_that_is_given_a_nested_tensor_is_named(torch):
    class Block(torch.nn.LayerNorm):
        def forward(self, x):
            return super().forward(x)

    class Attention(torch.nn.Module):
        def forward(self, x):
            return x.softmax(-1)

    model = torch.nn.Sequential(torch.nn.LayerNorm(8), Block(8), Attention())
    x = torch.nested.nested_tensor([torch.randn(2, 8), torch.randn(3, 8)])
    report = normcheck.check_model(model, x)
    assert report.exit_status == 2
    assert sum("nested tensor" in problem for problem in report.problems) == 3
