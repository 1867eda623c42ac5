"""The bandit: its probabilities, its bookkeeping, what it earns, and its files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, stats
from scipy.special import expit

import cmgf
from cmgf import Bandit, OnlineClassifier, OnlineRegressor
from cmgf.bandits.policies import Policy
from refimpl import InputError

THOMPSON = Policy("thompson", 1.0)
BOTH = pytest.mark.parametrize("policy", ["thompson", "ucb"])


def visits(count, seed=0):
    """Contexts with a number in large units, a category, and cells that are missing."""
    random = np.random.default_rng(seed)
    income = np.where(random.random(count) < 0.05, np.nan, random.normal(5e4, 2e4, count))
    return pd.DataFrame({"income": income, "device": random.choice(["pc", "tv", "watch"], count)})


def pays(arm, x):
    return (arm == "a") == (x["device"] == "tv")


def played(bandit, contexts):
    decisions = []
    for x in contexts.to_dict("records"):
        decisions.append(decision := bandit.decide_one(x))
        bandit.reward_one(decision.id, pays(decision.arm, x))
    return decisions


def contents(bandit, folder):
    bandit.save(folder / "contents")
    return (folder / "contents").read_bytes()


def test_two_arms_have_the_closed_form_probability():
    chances = THOMPSON.probabilities(np.array([1.0, 0.0]), np.ones(2))
    assert chances == pytest.approx([0.7602, 0.2398], abs=5e-5)


@pytest.mark.parametrize(
    ("means", "sds"),
    [
        ([1, 0, 0.5], [1, 1, 1]),
        ([0, 0.01, -3, 0.02], [1e-4, 0.02, 50, 3]),
        ([0, -6, 0.1], [0.5, 1, 0.5]),
        (1e6 + np.arange(12) / 9, np.linspace(0.9, 1.3, 12)),
    ],
)
def test_probabilities_match_adaptive_quadrature(means, sds):
    means, sds = np.array(means, float), np.array(sds, float)
    spreads, expected = sds + 1e-10 * abs(means), []
    for k, others in enumerate(~np.eye(len(means), dtype=bool)):
        gaps, scales = (means[others] - means[k]) / spreads[k], spreads[others] / spreads[k]

        def density(z, gaps=gaps, scales=scales):
            return np.exp(stats.norm.logcdf(z, gaps, scales).sum() - z * z / 2) / (2 * np.pi) ** 0.5

        steps = np.clip(np.append(gaps - 8 * scales, gaps + 8 * scales), -12, 12)
        expected.append(integrate.quad(density, -12, 12, points=steps, epsabs=1e-15, limit=200)[0])
    assert THOMPSON.probabilities(means, sds) == pytest.approx(expected, rel=1e-7)


@BOTH
@pytest.mark.parametrize("arms", [2, 3, 500])
@pytest.mark.parametrize("level", [0.0, 7.0])
def test_arms_that_are_surely_equal_share_the_choices(policy, arms, level):
    means, sds, policy = np.full(arms, level), np.zeros(arms), Policy(policy, 1.0)
    assert policy.probabilities(means, sds) == pytest.approx(1 / arms)
    draws = np.random.default_rng(0).standard_normal((5000, arms))
    chosen = policy.choices(*np.broadcast_arrays(means, sds, draws))
    assert stats.chisquare(np.bincount(chosen, minlength=arms)).pvalue > 1e-3


def test_logged_probabilities_are_the_frequencies_of_the_choices():
    bandit = Bandit(list("abc"), policy="thompson", seed=0)
    bandit.learn(13, "aaaaaaabbbbcc", [1, 1, 1, 0, 1, 0, 1, 1, 0, 0, 1, 0, 0])
    decisions = bandit.decide(20_000)
    chances = decisions[0].probabilities
    counts = [sum(each.arm == arm for each in decisions) for arm in chances]
    assert stats.chisquare(counts, 20_000 * np.array([*chances.values()])).pvalue > 1e-3
    bandit.reward(bandit.pending[:200], 1)
    assert all(each.probability == chances[each.arm] > 0 for each in decisions[:50])


def test_ucb_takes_the_greatest_bound_for_certain():
    bandit = Bandit(["known", "new"], policy="ucb", exploration=3)
    decision = bandit.learn(42, ["known"] * 40 + ["new"] * 2, [1, 1, 0] * 14).decide_one()
    assert decision.means.argmax() == 0
    assert (decision.arm, decision.probabilities) == ("new", {"known": 0, "new": 1})


def test_ucb_returns_to_an_arm_that_began_unluckily():
    def choice(rival_rewards):
        arms = ["unlucky"] * 30 + ["rival"] * rival_rewards
        rewards = [0, 0, 1] * 10 + [0, 1] * (rival_rewards // 2)
        return Bandit(["unlucky", "rival"]).learn(len(arms), arms, rewards).decide_one().arm

    assert (choice(30), choice(3000)) == ("rival", "unlucky")


@BOTH
def test_identical_contexts_in_one_call_split_evenly(policy):
    decisions = Bandit([0, 1], policy=policy, seed=1).decide(np.ones((1000, 3)))
    assert 450 < sum(each.arm for each in decisions) < 550
    assert {each.probability for each in decisions} == {0.5}


@pytest.mark.parametrize("drift", [0.01, "auto"])
def test_every_arm_works_after_time_passes_with_one_updated(drift):
    bandit = Bandit(list("abc"), OnlineClassifier(drift=drift), "thompson", seed=0)
    bandit.reward_one(bandit.decide_one([1.0], time=0).id, 1)
    decisions = bandit.decide(np.ones((60, 1)), times=np.full(60, 50))
    assert {each.arm for each in decisions} == set("abc")
    bandit.reward(bandit.pending, 0)
    assert sum(bandit.estimator(arm).n_rows_ for arm in "abc") == 61


def test_an_idle_arm_gains_doubt_with_time_and_a_late_reward_does_not_turn_back_its_clock():
    bandit = Bandit(["a", "b"], OnlineClassifier(drift=0.01), seed=0)
    bandit.learn(40, "ab" * 20, [1, 0, 0, 1] * 10, times=np.arange(40))
    soon, late = bandit.decide(2, times=[100, 400])
    assert late.sds**2 - soon.sds**2 == pytest.approx([3, 3])
    with pytest.raises(InputError, match="backwards"):
        bandit.decide(10, times=np.arange(10))
    bandit.reward_one(late.id, 1)
    bandit.reward_one(soon.id, 1)
    now, model = bandit.decide_one(time=400), bandit.estimator(late.arm)
    assert now.sds[bandit.arms.index(late.arm)] ** 2 == pytest.approx(model.posterior_.variances[0])
    model.partial_fit(pd.DataFrame({"no context": [0]}), [1], times=[400])


def test_drift_follows_a_change_of_the_best_arm():
    def share_after_change(drift):
        bandit = Bandit([0, 1], OnlineClassifier(drift=drift), seed=0)
        random = np.random.default_rng(0)
        bandit.learn(600, [0, 1] * 300, random.random(600) < [0.9, 0.1] * 300)
        for _ in range(20):
            decisions = bandit.decide(10)
            arms = np.array([each.arm for each in decisions])
            bandit.reward(bandit.pending, random.random(10) < 0.1 + 0.8 * arms)
        return arms.mean()

    assert (share_after_change(0.0), share_after_change(0.01)) == (0, 1)


@pytest.mark.parametrize("batched", [False, True])
def test_late_rewards_reach_their_own_arm_and_context(batched):
    random = np.random.default_rng(0)
    bandit, X = Bandit(list("abc"), OnlineRegressor(), seed=0), random.normal(size=(120, 2))
    buffer, decisions = np.empty(2), bandit.decide(given := X[:60].copy())
    for buffer[:] in X[60:]:
        decisions.append(bandit.decide_one(buffer))
    given[:] = 0
    slopes = {"a": [1, 2], "b": [-3, 0], "c": [0, 5]}
    rewards = np.array([x @ slopes[each.arm] for x, each in zip(X, decisions, strict=True)])
    for ids in random.permutation(120).reshape(4, -1):
        if batched:
            bandit.reward(ids, rewards[ids])
        for id in ids.tolist() * (not batched):
            bandit.reward_one(id, rewards[id])
    assert bandit.pending == []
    for arm, slope in slopes.items():
        assert bandit.estimator(arm).coef_ == pytest.approx(slope, abs=1e-3)


def test_an_arm_is_the_estimator_that_learnt_its_rows():
    X = visits(200).dropna().assign(income=lambda each: each.income / 1e5)
    bandit = Bandit(["a", "b"], OnlineClassifier(prior_variance=2.0), "thompson", seed=0)
    rows = X[[each.arm == "a" for each in played(bandit, X)]]
    alone = OnlineClassifier(prior_variance=2.0).partial_fit(rows, rows.device == "tv", [0, 1])
    assert bandit.estimator("a").predict_proba(X) == pytest.approx(alone.predict_proba(X), abs=1e-8)


@BOTH
def test_one_call_decides_as_many_calls_do(policy):
    first, second = (Bandit(["a", "b"], policy=policy, seed=3) for _ in range(2))
    played(first, visits(40)), played(second, visits(40))
    X = visits(50, seed=1).replace("pc", "radio")
    singly = [second.decide_one(x) for x in X.to_dict("records")]
    for one, other in zip(first.decide(X), singly, strict=True):
        assert (one.id, one.arm) == (other.id, other.arm)
        assert [*one.means, *one.sds] == pytest.approx([*other.means, *other.sds])


@BOTH
def test_it_learns_which_arm_suits_which_context(policy):
    X = visits(300)
    decisions = played(Bandit(["a", "b"], policy=policy, seed=0), X)
    wins = [pays(each.arm, x) for each, x in zip(decisions, X.to_dict("records"), strict=True)]
    assert np.mean(wins[100:]) > 0.97


def test_inverse_probabilities_recover_the_value_of_another_policy():
    random, bandit, terms = np.random.default_rng(0), Bandit([0, 1], None, "thompson", 4, 0), []
    for _ in range(20):
        decisions = bandit.decide(x := random.normal(size=(200, 1)))
        arms = np.array([each.arm for each in decisions])
        rewards = random.random(200) < expit(0.5 * x[:, 0] * arms)
        bandit.reward(bandit.pending, rewards)
        chances = np.array([each.probability for each in decisions])
        terms += [*(rewards * (arms == 1) / chances)[abs(x[:, 0]) < 0.5]]
    assert np.mean(terms) == pytest.approx(0.5, abs=3 * stats.sem(terms))
    assert stats.sem(terms) < 0.05


@BOTH
@pytest.mark.parametrize(
    ("family", "unit"), [("normal", 1e-6), ("normal", 1e6), ("poisson", 1), ("poisson", 100)]
)
def test_the_best_arm_is_found_in_any_units(policy, family, unit):
    random = np.random.default_rng(0)
    bandit = Bandit([0, 1, 2], OnlineRegressor(family), policy, seed=0)
    bandit.learn(2, [0, 0], [3 * unit, 3 * unit])
    arms = []
    for _ in range(120):
        arms.append((decision := bandit.decide_one()).arm)
        rate = [3, 1, 6][decision.arm]
        reward = random.poisson(rate * unit) if family == "poisson" else unit * random.normal(rate)
        bandit.reward_one(decision.id, reward)
    assert arms[60:].count(2) > 50


def test_two_rewards_that_agree_do_not_rule_an_arm_out():
    bandit = Bandit(["a", "b"], OnlineRegressor(), "thompson")
    bandit.learn(42, "aa" + "b" * 40, [9, 9.001] + [0, 20] * 20)
    assert bandit.decide_one().probabilities["a"] > 0.3


BAD_CALLS = {
    "never made": lambda bandit: bandit.reward([30, 99], [1, 1]),
    "already rewarded": lambda bandit: bandit.reward_one(0, 1),
    "named twice": lambda bandit: bandit.reward([30, 30], [1, 1]),
    "no decision id": lambda bandit: bandit.reward(["30"], [1]),
    "row 1.*OnlineRegressor": lambda bandit: bandit.reward([31, 30], [1, 2]),
    "is 0.5": lambda bandit: bandit.reward_one(30, 0.5),
    "is nan": lambda bandit: bandit.reward_one(30, None),
    "real numbers": lambda bandit: bandit.reward_one(30, "yes"),
    "2 decisions": lambda bandit: bandit.reward([30, 31], [1]),
    "must be finite": lambda bandit: bandit.decide_one({"income": np.inf, "device": "new"}),
    "is not a number": lambda bandit: bandit.decide_one({"income": "high", "device": "new"}),
    "had a context": lambda bandit: bandit.decide_one(),
    "cannot be sparse": lambda bandit: bandit.decide(sparse.eye_array(2)),
    "not among": lambda bandit: bandit.learn(visits(2), ["a", "z"], [0, 1]),
    "is 3": lambda bandit: bandit.learn(visits(2).assign(device="new"), ["a", "b"], [0, 3]),
    "no model": lambda bandit: bandit.estimator("z"),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_a_bad_call_names_its_cause_and_changes_nothing(cause, tmp_path):
    bandit = Bandit(["a", "b"], seed=0).learn(visits(8), "ab" * 4, [0, 1, 1, 0] * 2)
    bandit.decide(visits(32))
    bandit.forget(range(30))
    before = contents(bandit, tmp_path)
    with pytest.raises(InputError, match=cause):
        BAD_CALLS[cause](bandit)
    assert contents(bandit, tmp_path) == before


@pytest.mark.parametrize(
    "bad",
    [
        *({"arms": arms} for arms in (3, "ab", {"a", "b"}, ["a"], ["a", "a"], [0.5, 1.5])),
        {"estimator": OnlineClassifier},
        {"estimator": OnlineClassifier(covariance="diagonal")},
        {"policy": "greedy"},
        {"exploration": -1},
        {"seed": 0.5},
    ],
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Bandit(**{"arms": [0, 1]} | bad)


@pytest.mark.parametrize("steps", [0, 60])
@pytest.mark.parametrize(
    "estimator", [None, OnlineRegressor(), OnlineClassifier(drift=0.01)], ids=repr
)
def test_a_resumed_bandit_goes_on_exactly(estimator, steps, tmp_path):
    bandit = Bandit(["a", "b"], estimator, "thompson", 0.7)
    played(bandit, visits(steps))
    bandit.decide(visits(steps // 10))
    bandit.save(tmp_path / "bandit", notes={"site": "shop"})
    resumed = cmgf.load(tmp_path / "bandit")
    assert (resumed.pending, resumed.notes_) == (bandit.pending, {"site": "shop"})
    runs = []
    for each in (bandit, resumed):
        each.reward(each.pending, 1)
        runs.append([(d.id, d.arm, d.probability) for d in played(each, visits(30, seed=2))])
    assert runs[0] == runs[1]


def test_a_new_process_makes_the_same_draws(tmp_path):
    bandit = Bandit(["a", "b", "c"], policy="thompson")
    bandit.reward_one(bandit.decide_one().id, 1)
    bandit.save(path := tmp_path / "bandit")
    code = "import sys, cmgf; print(cmgf.load(sys.argv[1]).decide(40))"
    root = Path(cmgf.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", code, path], text=True, cwd=root)
    assert output.strip() == repr(bandit.decide(40))


def test_the_first_release_s_file_opens():
    """Never write this file again: it stands for those that users keep."""
    bandit = cmgf.load(Path(__file__).with_name("model_files") / "v1-bandit.cmgf")
    assert (bandit.arms, bandit.pending) == (("a", "b", 3), [40, 41, 42])
    decision = bandit.decide_one({"income": 6e4, "device": "tv"})
    assert decision.id == 43
    expected = [0.1013108, 0.5087639, 0.3899253]
    assert [*decision.probabilities.values()] == pytest.approx(expected, abs=1e-6)
    bandit.reward([42, 40, 41], [1, 0, 1])
    assert sum(bandit.estimator(arm).n_rows_ for arm in bandit.arms) == 43
