"""The report, the history behind it, and text that must stay text."""

import csv
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import cmgf
from cmgf.commands import charts
from cmgf.commands.baseline import Baseline
from cmgf.commands.history import MAX_STAGES, History
from cmgf.responses.table import RESPONSES
from tests.cmgf.commands import base, fit, run


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_text_from_cells_stays_text():
    texts = ['"><script>x()</script>', "[/b][red]$\\frac{$", "\x1b]0;t\x07{{7*7}}", "=1+1", "@x"]
    rows = [[f"+cmd{i}", texts[i % 5], "-A1" if i % 5 < 2 else "=B1"] for i in range(100)]
    with open("text.csv", "w", newline="") as file:
        csv.writer(file).writerows([["=id", "<u>c", "[/y]"], *rows])
    shown = run("fit text.csv -t last -o model").stdout + run("show model").stdout
    assert texts[1] in shown
    assert "\x1b" not in shown

    written = list(csv.reader(io.StringIO(run("predict model text.csv").stdout)))
    assert (written[0][1], written[1][1:3]) == ("'=id", ["'+cmd0", "'-A1"])
    assert not any(cell.startswith(tuple("=+-@")) for row in written for cell in row)

    run("report model")
    page = Page("model.html")
    assert not {"script", "u", "link"} & set(page.tags)
    assert f"<u>c={texts[0]}" in page.text
    addresses = [value for name, value in page.attributes if name in ("src", "href")]
    assert len(addresses) == 2 + 5  # the loss, the calibration and each level's path
    assert all(address.startswith("data:image/svg+xml") for address in addresses)


def test_a_report_needs_no_history():
    table = base(8)
    fit("base.csv -t y -o short")
    cmgf.OnlineRegressor().fit(table[["a"]].to_numpy(), table.b).save("from-python")
    for name, images in (("short", 2), ("from-python", 0)):
        run(f"report {name} -o page.html")
        assert Page("page.html").tags.count("img") == images


def test_history_stays_small_and_keeps_its_totals():
    history, random = History(), np.random.default_rng(0)
    while history.rows < 200_000:
        p = random.random(history.rows_left_in_stage)
        y = random.random(len(p)) < p**2
        history.add_labels(np.c_[~y, y], np.c_[1 - p, p], np.ones(len(p)))
        weight = {"term": "x", "column": "x", "level": None, "class": None, "sd": 1}
        history.end_stage([weight | {"mean": history.rows / 2}])
    assert len(history.sums) == len(history.snapshots) <= MAX_STAGES + 1
    totals = history.losses(True).sum(axis=0) / history.rows
    assert totals == pytest.approx([1, 1, 1 / 2, stats.entropy([1, 2])], abs=0.005)
    assert history.snapshots[0][0][0] == pytest.approx(history.stride / 2, rel=0.01)
    predictions, outcomes, _ = charts.calibration_groups(history, True)
    assert outcomes == pytest.approx(predictions**2, abs=0.015)


@pytest.mark.parametrize(
    ("family", "truth"),
    [
        ("normal", stats.norm(1e9, 3)),
        ("poisson", stats.poisson(4)),
        ("negative_binomial", stats.nbinom(2, 0.1)),
        ("binomial", stats.binom(7, 0.3)),
    ],
)
def test_the_base_rate_reaches_the_entropy(family, truth):
    baseline, ones = Baseline(), np.ones(1000)
    sizes = ones * (7 if family == "binomial" else 1)
    response = RESPONSES[family]
    scores = [
        baseline.learn_then_score(response, truth.rvs(1000, i), sizes, ones) for i in range(40)
    ]
    assert -np.mean(scores) == pytest.approx(truth.entropy(), abs=0.015)
