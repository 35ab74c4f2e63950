import math
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from normcheck._reports import markdown, text


@pytest.mark.parametrize(
    ("form", "value", "written"),
    [
        (text.figure, 2.5347e-5, "2.53e-05"),
        (text.figure, 0.29, "2.90e-01"),
        (text.figure, 0.0, "0"),
        (text.figure, math.inf, "inf"),
        (text.figure, None, "-"),
        (text.amount, 0.5, "0.5"),
        (text.amount, 41.234, "41.2"),
        (text.amount, 1234.4, "1,234"),
        (text.amount, 2.531e7, ">1e6"),
        (text.amount, math.nan, "nan"),
        (text.share, 0.0, "0.00"),
        (text.share, 0.002, "<0.01"),
        (text.share, 0.374, "0.37"),
        (text.share, 0.999, "0.99"),
        (text.share, 1.0, "1.00"),
        (text.share, 1.0001, "1.01x"),
        (text.share, 41.0, "41x"),
        (text.share, math.inf, "inf"),
    ],
)
def test_figures(form, value, written):
    assert form(value) == written


@given(st.floats(), st.floats())
def test_values_that_differ_look_different(a, b):
    first, second = text.pair(a, b)
    assert first != second or a == b or (math.isnan(a) and math.isnan(b))


@given(st.floats(1e-300, 1e300), st.floats(0.99, 1.01))
def test_an_error_and_its_limit_keep_their_order_in_print(limit, factor):
    shown, allowed = map(float, text.error_and_limit(limit * factor, limit))
    assert (shown > allowed) == (limit * factor > limit)


def test_neighbouring_doubles_look_different():
    assert text.pair(1.0, 1.0 + 2**-52) == ("1", "1.0000000000000002")


def test_control_characters_are_spelled_out_and_letters_are_kept():
    assert text.printable("é 日本\x1b[2J\r\u202e\udcff") == r"é 日本\x1b[2J\r\u202e\udcff"


def test_a_kernels_output_loses_only_its_colours():
    assert text.printable_lines("\x1b[1;31merror\x1b[0m\r\n\tat\x07\n") == ["error", r"    at\x07"]


def test_a_shell_gives_back_the_same_words():
    words = ["", "a b", "it's", "$(x) `y` !z *", "é\x1b[0m\n'\\1", os.fsdecode(b"\xff7"), "[a=1,b]"]
    command = text.shell_command(["printf", r"%s\0", *words])
    assert command.isprintable()
    output = subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout
    assert output.split(b"\0")[:-1] == list(map(os.fsencode, words))


@given(st.text("ab_*`[]()<>|&;#\\~!:@/. ", min_size=1))
def test_markdown_shows_just_the_text_in_a_cell(name):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    tokens = parser.parse(f"| h | i |\n|---|---|\n| x {markdown.escaped(name)} x | z |")
    cell, last = [token for token in tokens if token.type == "inline"][2:]
    shown = [child for child in cell.children if child.content != "<!---->"]
    assert {child.type for child in shown} == {"text"}
    assert "".join(child.content for child in shown) == f"x {name} x"
    assert last.content == "z"


def test_nothing_closes_a_markdown_block():
    (token,) = MarkdownIt().parse(markdown.fenced(["```", "````<b>"]))
    assert token.content == "```\n````<b>\n"
