"""The page, in a real browser."""

import re

import pytest

VISIT = """(page) => {
  const all = (selector, within = page.document) => [...within.querySelectorAll(selector)];
  const table = page.document.querySelector("table");
  const titles = all("th", table);
  const click = (name) => {
    const title = titles.find((th) => th.textContent === name);
    title.querySelector("button").click();
    return all("tbody tr", table).map((row) => row.cells[title.cellIndex].textContent);
  };
  return {
    ratios: [click("worst element ratio"), click("worst element ratio")],
    layouts: click("layout"),
    verdicts: click("verdict"),
    text: page.document.body.textContent,
    scripts: page.document.scripts.length,
    hit: page.hit ?? null,
    styled: page.getComputedStyle(titles[0]).position,
    pictures: all("article").filter((article) => article.querySelector("figure")).map(
      (article) => [article.querySelector("h3").textContent.trim(),
                    all("rect title", article).map((tip) => tip.textContent)]),
  };
}"""


@pytest.fixture(scope="module")
def seen(sample, browse):
    return browse(sample.folder.path / "r.html", VISIT)


def number(cell):
    return -1 if cell == "-" else float(cell.strip("<x").replace(",", ""))


def test_a_click_sorts_by_value_and_another_reverses(seen):
    descending, ascending = ([number(cell) for cell in cells] for cells in seen["ratios"])
    assert len(set(descending)) == 5
    assert descending == sorted(descending, reverse=True) == ascending[::-1]
    assert seen["layouts"] == ["NC4HW4", "NC4HW4", "NC8HW8", "NCHW", "NCHW"]
    assert seen["verdicts"] == ["FAIL", "FAIL", "FAIL", "ERROR", "pass"]


def test_names_and_a_kernels_output_stay_text(sample, seen):
    assert (seen["scripts"], seen["hit"]) == (1, None)
    assert f"s/{sample.markup}\\x1b[2J\\nend" in seen["text"]
    assert f"{sample.markup}\\x1b[2J\nend" in seen["text"]


def test_each_failure_has_a_picture_that_places_the_fault(seen):
    pictures = dict(seen["pictures"])
    assert len(pictures) == 3
    wrong = [tip.partition(":")[0] for tip in pictures["s/tail"] if tip.endswith("x")]
    assert wrong == ["C=16..18 N=1"]
    assert "Findings" in seen["text"]


def test_the_worst_of_many_failures_are_pictured_whichever_process_ran_them(folder):
    folder.write("s.yaml", f"op: l2_norm\nshape: [2, 8]\nmatrix: {{C: {list(range(2, 42))}}}")
    folder.write("k.py", "def l2_norm(x): return x * (x.shape[1] * 7 % 41)")
    pages = []
    for jobs in 1, 2:
        report = folder.verify("s.yaml", "--impl", "k.py", "--html", "r.html", "-j", jobs, status=1)
        pages.append((folder.path / "r.html").read_text(encoding="utf-8"))
    worst = sorted(report["cases"], key=lambda case: -case["max_ratio"])[:6]
    pictured = re.findall(r"<h3>(\S+) .*<figure>", pages[0])
    assert pictured == [case["id"] for case in worst] and pages[0] == pages[1]


def test_the_page_needs_no_other_file(sample, seen):
    assert seen["styled"] == "sticky"
    assert not re.search(r"\b(src|href)=|url\(|@import", sample.read("r.html"))


def test_a_long_table_can_be_filtered(folder, browse):
    folder.write("s.yaml", "op: rms_norm\nshape: [2, 8]\nmatrix: {C: [2,3,4,5,6,7,8,9,10,11,12]}")
    folder.run("verify", "s.yaml", "--impl", "numpy", "--html", "r.html", status=0)
    shown = browse(
        folder.path / "r.html",
        """(page) => {
          const box = page.document.querySelector("details input");
          box.value = "c=1 PASS";
          box.dispatchEvent(new page.Event("input"));
          const rows = page.document.querySelectorAll("details tbody tr:not([hidden])");
          return [...rows].map((row) => row.cells[0].textContent);
        }""",
    )
    assert shown == [f"s/rms_norm[C={size}]" for size in (10, 11, 12)]
    assert (folder.path / "r.html").read_text(encoding="utf-8").count("<figure>") == 3 * 2


def test_the_verdict_shows_without_scrolling_in_half_a_wide_screen(folder, browse):
    folder.write("s.yaml", "op: l2_norm\nshape: [2, 8]")
    folder.write("k.py", "def l2_norm(x): return x")
    folder.run("verify", "s.yaml", "--impl", "k.py", "--html", "r.html", status=1)
    hidden = browse(
        folder.path / "r.html",
        """(page) => {
          page.frameElement.style.width = "960px";
          const box = page.document.querySelector(".scroll");
          return box.scrollWidth - box.clientWidth;
        }""",
    )
    assert hidden == 0
