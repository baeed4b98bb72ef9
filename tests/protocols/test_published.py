"""The original study's published figures, from its published per-episode values."""

import csv
import json

import pytest
from studies import write_study

import caju_dsl
from caju_dsl.grammar import parse
from caju_dsl.protocols import starters

# The shipped protocol's own declarations, on a table in place of the images. Only episode means are published.
SHIPPED = """
action band ORACLE XORACLE VORACLE XROLE SUFFICIENT XSUFFICIENT inference full_over_short oracle_over_fix
voracle_over_fix xrole_over_fix U_SHORT U_FULL update by_update episode_U gain effect share steps ranking
modal_ranking choices price PRICED XPRICED fixed_U frontier advantage pareto history_harm history_damage tercile
tercile_counts terciles rho
"""
ON_A_TABLE = """\
caju 1
data table("items.csv") {
  axes place > episode > query
  input episode.residual_raw_mean: number
  truth query.U_SHORT, query.U_FULL, query.U_hist_SHORT, query.U_hist_FULL: number
}
cohort EVAL for evaluation = place
let of_action(short, full) = if action.name == "OFF" then 0 else if action.name == "SHORT" then short else full
let U = of_action(query.U_SHORT, query.U_FULL)
let history_loss = -of_action(query.U_hist_SHORT, query.U_hist_FULL)
let residual = episode.residual_raw_mean
policy FIX = FULL
summary correlations { residual_raw_mean = rho(residual) }
stage score { open EVAL report choices, pareto, history_damage, terciles, correlations }
"""


@pytest.fixture(scope="module")
def published(shared):
    return json.loads((shared / "data/published/published.json").read_text())["gate0"]


@pytest.fixture
def found(shared, published, tmp_path):
    text = (starters.HERE / "caju_v1.proto").read_text()
    sources = {each.name.text: text[slice(*each.span)] for each in parse(text).declarations}
    edges = f"let edges = {published['residual_bins']['edges']}"  # they need SEL, whose rows are not published
    with (shared / "data/published/gate0_episodes.csv").open() as file:
        table = [row | {"episode": row["role"], "query": "mean"} for row in csv.DictReader(file)]
    return caju_dsl.run(
        write_study(tmp_path, "\n".join([ON_A_TABLE, edges, *map(sources.get, SHIPPED.split())]), table)
    )


def close(expected):
    return pytest.approx(expected, abs=1e-14, rel=0)


def assert_same_contrast(ours, theirs):
    assert [ours.mean, ours.low, ours.high] == close([theirs["mean"], *theirs["ci95"]])
    assert [ours.median, ours.loo_min, ours.loo_max] == close([theirs[key] for key in ("median", "loo_min", "loo_max")])
    assert [ours.top1, ours.top3] == close([theirs[f"positive_top{k}_share"] for k in (1, 3)])
    assert [ours.positive, ours.tied, ours.negative] == theirs["positive_tied_negative"]


def test_the_example_gives_the_published_contrasts(shared, published, tmp_path):
    found = caju_dsl.run(shared / "examples/published_gate0.proto", run_dir=tmp_path)
    assert found.verdicts == {"ttt_helps": "SUPPORTED", "oracle_helps": "PARTIAL"}
    assert len(found.contrasts) == 4
    for name, contrast in found.contrasts.items():
        assert_same_contrast(contrast, published["contrasts"][name])


def test_contrasts(found, published):
    names = {"U_FULL": "FULL_MINUS_OFF", "U_SHORT": "SHORT_MINUS_OFF"}
    assert len(found.contrasts) == 6
    for name, contrast in found.contrasts.items():
        assert_same_contrast(contrast, published["contrasts"][names.get(name, name.upper().replace("OVER", "MINUS"))])


def test_shares(found, published):
    ours, theirs = found.summaries["choices"], published["episode_fractions"]
    assert ours["best_action"] == close(theirs["oracle_action"])
    for effect in ("beneficial", "harmful"):
        assert {update: shares[effect] for update, shares in ours["effects"].items()} == close(theirs[effect])
    assert ours["modal_ranking"].split(" > ") == theirs["modal_ranking"]
    assert [ours[name] for name in ("full_beats_short", "short_beats_full", "other_ranking", "roles_agree")] == close(
        [theirs[name] for name in ("full_beats_short", "short_beats_full", "non_modal_ranking", "both_roles_same_best")]
    )
    for policy in ("FIX", "SUFFICIENT", "XROLE", "VORACLE", "ORACLE"):
        assert ours["mean_steps"][policy] == pytest.approx(published["policy_mean_steps"][policy], rel=1e-14)


def test_terciles(found, published):
    for update, counts in found.summaries["terciles"]["counts"].items():
        ours = [{effect: counts[effect][tercile] for effect in counts} for tercile in ("low", "middle", "high")]
        assert ours == published["residual_bins"]["counts"][update]
    assert found.summaries["correlations"]["residual_raw_mean"] == close(
        published["spearman_feature_vs_utility"]["residual_raw_mean"]
    )


def test_history_damage(found, published):
    ours = found.summaries["history_damage"]
    for update, theirs in published["history_damage"].items():
        assert [ours[name][update] for name in ("place_mean", "damaged_share", "query_against_history")] == close(
            [theirs[name] for name in ("place_mean", "damaged_share", "spearman_query_vs_history")]
        )


def test_in_sample_pareto(found, published):
    assert found.summaries["pareto"]["in_sample_advantage"] == close(published["pareto_advantage"]["in_sample"])
