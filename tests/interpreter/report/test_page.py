import hashlib
import json
import subprocess
import sys
from html import unescape

import pytest
from studies import BODY, HEAD, append, events, rows, write_study

from caju_dsl.interpreter import api
from caju_dsl.interpreter.errors import CheckFailedError
from caju_dsl.interpreter.report import html, timeline

MARKUP = "</pre></svg><script>收益 $\\nonsense$ & {{ 1 }}</script>"
QUOTED = json.dumps(MARKUP, ensure_ascii=False)
RICH = (
    HEAD
    + f"""
## 七帧图像、
## 一个结论。 {MARKUP}
protocol {QUOTED}
param margin = 0.25
param encoder = "lift"
param remark = "none"
actions dose = [100, 20, 3]
actions 组 = [{QUOTED}, "乙"]
predict guess = model.slope * trial.x
let score = -abs(guess - trial.y)
policy BEST = best score on DEV
oracle HINDSIGHT = best score per item
## Above the contrast.
contrast gain = score[BEST] - score[A] on TEST
contrast headroom = score[HINDSIGHT] - score[BEST] on TEST
## Above the check.
check finite = max(guess[A] on DEV) < 100
check spare = max(guess[A] on DEV) < 200
## Above the table.
verdict gate(c) {{
  WORSE when c.high < 0
  ## Above the clause.
  BETTER when c.low > margin
  otherwise UNDECIDED
}}
## Above the verdict.
verdict result = gate(gain)
## Above the summary.
summary more {{
  ## Above the entry.
  doses = model.cost * dose.value
  record = {{zebra = 1, apple = "two", inner = {{b = 3, a = 4}}}}
  tuned = mean(score[BEST] on DEV)
  plain = mean(score[A] on DEV)
  strip = plot.strip(score[A] * (if 组.value == "乙" then 1 else 2) over 组 on TEST,
    title = {QUOTED}, y_label = {QUOTED})
  dots = plot.scatter(trial.x on TEST, trial.y on TEST)
  forest = plot.intervals({{gain = gain}}, x_label = {QUOTED})
}}
stage predict {{ seal guess on DEV + TEST require finite }}
stage extra when false {{ require spare }}
stage score {{ open DEV freeze BEST open TEST decide result report more }}
amendment 1 on 2026-01-02 because {QUOTED} {{ }}
"""
)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    table = [
        row | {"item": f"{row['item']}{MARKUP}", "y": "" if n % 9 == 1 else row["y"]} for n, row in enumerate(rows())
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        protocol = write_study(tmp_path_factory.mktemp("rich"), RICH, table)
        return api.run(protocol, set={"margin": 0.5, "remark": MARKUP})


@pytest.fixture(scope="module")
def page(ran, read):
    return read(ran.report)


def test_the_top_has_the_verdict_status_params_amendments_and_lock(page, ran):
    top = page.text("header")
    for words in ("BETTER", "PASS_WITH_AMENDMENT_1", "1 check not run", "Amendment 1", "Self-attested"):
        assert words in top
    assert ran.integrity["lock"] in top
    params = [page.text(each) for each in page.root.find(".//ul[@class='params']")]
    assert params[:2] == ["margin = 0.5 overridden (default 0.25)", 'encoder = "lift"']


def test_each_clause_has_its_threshold_beside_the_measured_value(page, ran):
    gain, table = ran.contrasts["gain"], page.rows("verdicts")
    assert ["c.high < 0", f"{gain.high:.4g}", "< 0", "no"] in table
    assert ["c.low > margin", f"{gain.low:.4g}", "> 0.5", "yes"] in table
    assert table[-1] == ["otherwise UNDECIDED", "not reached"]


def test_a_contrast_is_drawn_to_scale_with_a_dot_for_each_unit(page, ran):
    gain, plot = ran.contrasts["gain"], page.entry("gain").find(".//svg")

    def place(name, attribute):
        return float(plot.find(f"*[@class='{name}']").get(attribute).rstrip("%"))

    zero, per_unit = place("zero", "x1"), (place("mark", "x1") - place("zero", "x1")) / 0.5
    drawn = [(x - zero) / per_unit for x in (place("span", "x1"), place("mean", "cx"), place("span", "x2"))]
    assert drawn == pytest.approx([gain.low, gain.mean, gain.high], abs=0.01)
    dots = [(float(dot.get("cx").rstrip("%")) - zero) / per_unit for dot in plot.find("g")]
    assert len(dots) == gain.n
    assert sum(dots) / gain.n == pytest.approx(gain.mean, abs=0.01)


def test_prose_stands_beside_what_it_precedes(page):
    assert "七帧图像、一个结论。" in page.text("header")
    for part, names in {
        "verdicts": ("verdict", "table", "clause"),
        "checks": ["check"],
        "summaries": ["summary"],
    }.items():
        assert [page.text(part).count(f"Above the {name}.") for name in names] == [1] * len(names)
    assert "Above the contrast." in page.text(page.entry("gain"))
    assert "Above the entry." in page.text(page.entry("doses"))
    assert "Above" not in page.text(page.entry("headroom")) + page.text(page.entry("record"))


def test_marks_stand_only_on_the_parts_that_earn_them(page):
    def marks(name):
        return [tag.text for tag in page.entry(name).findall(".//*[@class='tag']") if "skipped" not in tag.text]

    assert [marks(name) for name in ("HINDSIGHT", "BEST", "tuned", "plain")] == [
        ["not deployable"],
        [],
        ["in-sample"],
        [],
    ]
    assert "not deployable" in marks("headroom")


def test_tables_keep_the_declared_order(page):
    doses = [["", "100", "20", "3"], ["A", "100", "20", "3"], ["B", "200", "40", "6"], ["C", "400", "80", "12"]]
    assert page.rows(page.entry("doses")) == doses
    assert page.rows(page.entry("record")) == [["zebra", "apple"], ["1", "two"], ["b", "a"], ["3", "4"]]


def test_a_skipped_check_is_not_run_and_missing_cells_are_counted(page, ran):
    assert [page.text(each) for each in page.part("checks").iter("h4")] == ["passed finite", "not run spare"]
    assert ["gain", "trial", str(ran.dropped["gain"]["trial"])] in page.rows("missing-cells")


def test_the_timeline_keeps_the_order_of_the_ledger(page):
    kinds = ("lock", "seal", "open", "freeze")
    lines = [(kind, text) for _, _, kind, text in page.rows("timeline")]
    assert [kind for kind, _ in lines if kind in kinds] == ["lock", "seal", "open", "freeze", "open"]
    assert "guess on DEV + TEST: 24 units" in dict(lines)["seal"]
    first_read = next(n for n, (kind, text) in enumerate(lines) if kind == "read" and "of TEST" in text)
    assert lines[first_read - 1] == ("open", "the truth of TEST")


def test_the_users_text_stays_text(page):
    assert "".join(page.part("protocol").find("pre").itertext()) == "\n" + RICH
    assert page.root.find(".//h1").text == page.root.find(".//title").text == MARKUP
    assert MARKUP in page.text("cohorts")
    assert MARKUP in page.text(page.root.find(".//ul[@class='amendments']"))
    assert MARKUP in page.text(page.entry("forest").find(".//figure"))
    assert MARKUP in page.text(page.entry("strip").find(".//figcaption"))
    assert {"乙", "<script>"} <= {
        word for each in page.entry("strip").iter("text") for word in ("乙", "<script>") if word in each.text
    }


def test_the_page_needs_nothing_outside_itself(page):
    elements = list(page.root.iter())
    assert not {each.tag for each in elements} & {"script", "link", "img", "image", "iframe", "object"}
    ids = [each.get("id") for each in elements if each.get("id")]
    assert len(ids) == len(set(ids))
    links = {each.get("href") for each in elements if each.get("href")}
    links |= {each.get("clip-path")[4:-1] for each in elements if each.get("clip-path")}
    assert links <= {f"#{name}" for name in ids}
    assert "default-src 'none'" in page.root.find(".//meta[@http-equiv]").get("content")


def test_publishing_again_from_the_files_gives_the_same_bytes(page, ran):
    protocol = ran.folder.with_suffix(".proto")
    assert api.report(protocol).read_text(encoding="utf-8") == page.html
    assert len(events(protocol, "publish")) == 1


def test_a_notebook_shows_the_report(ran, page):
    frame = ran._repr_html_()
    assert "<script" not in frame
    assert unescape(frame.partition('srcdoc="')[2].partition('"')[0]).startswith(page.html)


def test_before_a_run_the_page_is_the_preregistration(tmp_path, read):
    protocol = write_study(tmp_path, HEAD + "param size = 1\n## Why.\ncheck big = size > 0\n" + BODY)
    draft = read(api.report(protocol, set={"size": 2}))
    digest = api.lock(protocol, set={"size": 2})
    locked, lock = read(api.report(protocol)), json.loads((tmp_path / "protocol.run/lock.json").read_text())
    for page in (draft, locked):
        top = page.text("header")
        assert hashlib.sha256(protocol.read_bytes()).hexdigest() in top
        assert lock["plan"] in top
        assert "size = 2 overridden" in top
        assert "BETTER when gain.low > 0" in page.text("decision-rules")
        assert page.text("checks") == "Checks Why.check big = size > 0"
        assert page.part("verdicts") is page.part("timeline") is None
    assert digest in locked.text("header")
    assert ["TEST", "evaluation", "16", "0"] in [row[:4] for row in locked.rows("cohorts")]


def test_a_failed_check_stays_visible_and_a_deviation_keeps_the_earlier_results(tmp_path, read):
    body = BODY.replace("DEV + TEST }", "DEV + TEST require small }").replace("low > 0", "low > margin")
    protocol = write_study(tmp_path, f"{HEAD}param margin = 9\ncheck small = count(guess[A] on DEV) < 2\n{body}")
    with pytest.raises(CheckFailedError):
        api.run(protocol, set={"margin": 7})
    failed = read(tmp_path / "protocol.run/report.html")
    assert all(words in failed.text("header") for words in ("not decided yet", "FAIL", "small failed"))

    append(protocol, 'amendment 1 on 2026-01-02 because "Too strict." { check some = true supersede small by some }\n')
    api.amend(protocol)
    api.run(protocol)
    append(protocol, 'deviation 2 on 2026-01-03 because "Too high." { replace param margin = 0.1 }\n')
    api.amend(protocol)
    page = read(api.run(protocol).report)
    top = page.text("header")
    assert all(
        words in top
        for words in ("BETTER", "before deviation 2: UNDECIDED", "DEVIATED", "small failed; superseded by some")
    )
    assert "margin = 0.1 set to 7 at the lock, and replaced since" in top
    assert "failed small superseded by some" in page.text("checks")
    assert page.rows("checks")[1][2:] == ["< 2", "no"]
    assert [row[2:] for row in page.rows("before-a-deviation") if "margin" in row[0]] == [["> 7", "no"]]


def test_a_timeline_that_is_cut_short_keeps_every_opening(ran, read, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_LINES", 2)
    page = read(api.report(ran.folder.with_suffix(".proto"), out=ran.folder.parent / "short.html"))
    assert [row[2] for row in page.rows("timeline")[1:]] == ["lock", "gap", "open", "gap", "open", "gap", "stage"]


def test_what_was_skipped_or_unknown_is_never_shown_as_decided(tmp_path, read):
    text = """
    verdict never { YES when gain.mean > 0 otherwise NO }
    verdict unsure { YES when gain.mean / 0 > 0 otherwise NO }
    verdict both { YES when result == BETTER and unsure in [YES, NO] otherwise NO }
    summary unseen { n = gain.n }
    stage skipped when mean(score[A] on DEV) > 0 { decide never report unseen }
    stage last { decide unsure, both }
    """
    protocol = write_study(tmp_path, HEAD + BODY + text)
    early = read(api.run(protocol, stage="predict").report)
    assert early.text("header").count("not decided yet") == 4
    assert "stages to do: score, skipped, last" in early.text("header")
    page = read(api.run(protocol).report)
    titles = ["result: BETTER", "never: NOT_RUN", "unsure: UNDETERMINED", "both: UNDETERMINED"]
    assert [page.text(each) for each in page.part("verdicts").iter("h3")] == titles
    assert ["gain.mean / 0 > 0", "missing", "> 0", "unknown"] in page.rows("verdicts")
    assert ["otherwise NO", "yes"] not in page.rows("verdicts")
    assert "not run: its stage was skipped" in page.text("summaries")


def test_earlier_exposure_is_at_the_top(tmp_path, read):
    first, second = (read(api.run(write_study(tmp_path / name)).report) for name in "ab")
    assert "Earlier exposure" not in first.text("header")
    assert "Earlier exposure: this truth was opened before: 8 units" in second.text("header")


def test_a_large_study_gives_a_small_page(tmp_path, read):
    table = [{"item": n, "trial": 0, "group": f"g{n % 1000}", "x": n % 7, "later": 0, "y": n % 5} for n in range(5000)]
    head = HEAD.replace("= 16\n  HELD protected = rest", "= rest")
    summary = "summary groups { error = mean(score on TEST by item.group) }\nstage last { report groups }\n"
    blocks = "".join(f'amendment {n} on 2026-01-02 because "Reason {n}." {{ }}\n' for n in range(1, 101))
    page = read(api.run(write_study(tmp_path, head + BODY + summary + blocks, table)).report)
    assert len(page.html) < 100_000
    assert "and 900 more rows, in results.json" in page.text(page.entry("error"))
    assert "n = 4,980 on TEST, 500 shown" in page.text(page.entry("gain"))
    assert [part for part in ("header", "amendments") if "Reason 50." in page.text(part)] == ["amendments"]


def test_a_figure_that_cannot_be_drawn_loses_no_result(tmp_path, read, monkeypatch):
    summary = """
    summary odd {
      fake = {figure = "intervals", title = "", x_label = "", y_label = "", intervals = 1}
      wrong = {figure = "strip", title = "", x_label = "", y_label = "", strips = 1}
      extra = plot.strip(trial.x on TEST)
    }
    stage last { report odd }
    """
    monkeypatch.setattr(html, "MOST_FIGURES", 2)
    found = api.run(write_study(tmp_path, HEAD + BODY + summary))
    page = read(found.report)
    assert found.status == "PASS"
    assert all("cannot be drawn" in page.text(page.entry(name)) for name in ("fake", "wrong"))
    assert "Only 2 figures are drawn" in page.text(page.entry("extra"))


def test_contrasts_are_drawn_without_matplotlib(tmp_path, read):
    protocol = write_study(tmp_path)
    api.run(protocol).report.unlink()
    code = "import sys; from caju_dsl.interpreter import api; api.report(); sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert read(tmp_path / "protocol.run/report.html").entry("gain").find(".//svg") is not None
