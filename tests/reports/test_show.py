import re

import pytest

ASCII = {"PYTHONIOENCODING": "ascii"}


def show(sample, *arguments, **checks):
    return sample.folder.run("show", *arguments, "s.yaml", "--impl", "my kernel.py", **checks)


def heat_map(text):
    """Each row's label and blocks, with W for a wrong cell and o for any other."""
    plain = text.translate(str.maketrans("·.:+▒▓█xX#│", "ooooWWWWWW|"))
    return re.findall(r"^ *(\w=\d+|) \|([oW|]+)\|$", plain, re.MULTILINE)


@pytest.mark.parametrize("env", [{}, ASCII], ids=["unicode", "ascii"])
def test_the_tail_block_stands_out_without_colour(sample, env):
    done = show(sample, "s/tail", status=1, env=env)
    whole_blocks = ("o" * 12 + "|") * 4
    assert heat_map(done.stdout) == [
        ("N=0", whole_blocks + "o" * 9),
        ("N=1", whole_blocks + "W" * 9),
    ]
    assert "\\u" not in done.stdout
    histogram = re.findall(r"^ +(?:0|\S+ to \S+|over \S+) +(\d+) ", done.stdout, re.MULTILINE)
    assert sum(map(int, histogram)) == 2 * 19 * 15
    assert sum(map(int, re.findall(r"(\d+) wrong$", done.stdout, re.MULTILINE))) == 3 * 15


def test_the_axes_can_be_chosen(sample):
    done = show(sample, "tail2", "--axes", "wn", status=1)
    assert heat_map(done.stdout) == [(f"W={w}", "oooWWW") for w in range(5)]
    assert "the largest over C, H" in done.text


def test_one_wrong_element_of_a_large_tensor_is_visible(folder):
    folder.write("s.yaml", "op: rms_norm\nshape: [160, 2000]\ninputs: {gamma: null}")
    folder.write(
        "k.py",
        """
        def rms_norm(x, epsilon):
            y = x / ((x * x).mean(-1, keepdims=True) + epsilon) ** 0.5
            y[155, 1999] += 0.01
            return y
        """,
    )
    done = folder.run("show", "rms", "s.yaml", "--impl", "k.py", status=1)
    rows = heat_map(done.stdout)
    assert [(name, cells.strip("o")) for name, cells in rows if "W" in cells] == [("N=150", "W")]
    assert rows[-1][1].endswith("W") and max(map(len, done.stdout.splitlines())) <= 80


def test_another_output_of_a_passing_case_with_a_teams_defaults(folder):
    folder.write("s.yaml", "op: layer_norm_backward\nshape: [3, 5]")
    folder.write("normcheck.toml", 'impl="numpy"\ntargets=["s.yaml"]\nop=["lrn"]\nresults="r.h5"')
    done = folder.run("show", "layer", "--output", "dgamma", status=0)
    assert heat_map(done.stdout) == [("", "o" * 15)]
    assert not (folder.path / "r.h5").exists()


def test_a_case_without_outputs_tells_why(sample):
    done = show(sample, "crash", status=1)
    assert f"ValueError: {sample.markup}" in done.text and "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tail"], "'tail' is part of 2 ids in s.yaml. Give more of one: s/tail s/tail2"),
        (["s/plian"], "The nearest ids: s/plain"),
        (["plain", "--axes", "CD"], "axes of y, which are N, C, H, W"),
        (["plain", "--output", "dx"], "--output: the case has no 'dx'. Choose from: y."),
    ],
)
def test_wrong_use(sample, arguments, message):
    assert message in show(sample, *arguments, status=2).text


def test_one_case_is_not_held_to_the_files_least_number_of_passes(folder):
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8]}")
    folder.write("normcheck.toml", "min-passed = 5")
    folder.run("show", "s/", "s.yaml", "--impl=numpy", status=0)
