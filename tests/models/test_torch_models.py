"""`check_model`, `capture` and `verify` on torch modules."""

import resource
from functools import partial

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
