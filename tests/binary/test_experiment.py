"""Divergences, losses and experiments: reference values, identities and bad input."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from streamcp.binary import (
    DIVERGENCES,
    LOSSES,
    Divergence,
    Experiment,
    ProperLoss,
    RocCurve,
)
from streamcp.binary.divergences import divergence_of
from streamcp.binary.losses import loss_of

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
PAIRS = {name: case for name, case in REFERENCE["divergences"].items() if isinstance(case, dict)}
MAIN = Experiment(PAIRS["main"]["P"], PAIRS["main"]["Q"])
SMOOTH = ["square", "log", "boosting"]


def close(expected, tolerance=1e-9):
    return pytest.approx(expected, rel=tolerance, abs=tolerance)


def random_experiments(count=5):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield Experiment(*rng.dirichlet(np.ones(rng.integers(2, 6)), 2)), rng.uniform(0.1, 0.9)


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("name", DIVERGENCES)
def test_reference_divergences_by_every_route(pair, name):
    experiment, expected = (
        Experiment(PAIRS[pair]["P"], PAIRS[pair]["Q"]),
        float(PAIRS[pair]["expected"][name]),
    )
    assert experiment.divergence(name) == close(expected)
    assert experiment.divergence(Divergence(DIVERGENCES[name].f)) == close(expected)
    assert experiment.divergence_by_integral(name) == close(expected)
    assert experiment.information(ProperLoss.from_divergence(name, 0.3), 0.3) == close(expected, 1e-6)


def test_reference_weights():
    case = REFERENCE["weights"]
    for name, expected in case["expected"].items():
        assert DIVERGENCES[name].weight(case["pi"]) == close(expected)
        assert Divergence(DIVERGENCES[name].f).weight(case["pi"]) == close(expected, 1e-7)
    assert DIVERGENCES["variational"].masses == {0.5: case["variational_point_mass_at_half"]}


def test_reference_gaussian_shift():
    x = np.arange(-11, 12, 0.0005) + 0.00025
    p, q = norm.pdf(x, 1), norm.pdf(x)
    experiment = Experiment(p / p.sum(), q / q.sum())
    roc = RocCurve.from_experiment(experiment)
    found = {name: experiment.divergence(name) for name in DIVERGENCES}
    found |= {
        "bayes_risk_01_at_pi_0_3": experiment.bayes_risk(0.3),
        "beta_at_0_05": roc.power(0.05),
        "auc": roc.area,
    }
    assert found == close(REFERENCE["gaussian_shift"]["expected"], 1e-7)


@pytest.mark.parametrize("name", SMOOTH)
def test_reference_pointwise_losses_from_each_definition(name):
    case, known = REFERENCE["pointwise_losses"], LOSSES[name]
    eta, h = case["eta"], case["estimate"]
    for loss in known, ProperLoss.from_weight(known.weight), ProperLoss.from_bayes_risk(known.bayes_risk):
        found = {"loss_0": loss.loss(0, h), "loss_1": loss.loss(1, h), "weight_at_estimate": loss.weight(h)}
        found |= {
            "risk": loss.risk(eta, h),
            "bayes_risk": loss.bayes_risk(eta),
            "regret": loss.regret(eta, h),
        }
        assert found == close(case["expected"][name])
        ends = [0, 0, 1, 1], [0, 1, 0, 1]
        assert loss.loss(*ends) == close(known.loss(*ends), 1e-6)


def test_reference_cost_weighted():
    case = REFERENCE["pointwise_losses"]
    losses, expected = map(ProperLoss.cost_weighted, case["cost_weighted"]["c"]), case["cost_weighted"]
    for loss, risk, regret in zip(losses, expected["risk"], expected["regret"], strict=True):
        assert loss.risk(case["eta"], case["estimate"]) == close(risk)
        assert loss.regret(case["eta"], case["estimate"]) == close(regret)


def test_an_estimate_at_the_cost_says_positive():
    assert ProperLoss.cost_weighted(0.2).loss([0, 1], 0.2).tolist() == [0.2, 0]


def test_reference_risks():
    case = REFERENCE["risks"]
    experiment, pi, h = Experiment(case["P"], case["Q"]), case["pi"], case["estimate"]
    eta = experiment.posterior(pi)
    assert eta == close(case["posterior"])
    for name, expected in case["expected"].items():
        risk, least = experiment.risk(name, h, pi), experiment.risk(name, eta, pi)
        found = {"risk": risk, "bayes_risk": least, "regret": risk - least}
        assert found | {"statistical_information": experiment.information(name, pi)} == close(expected)
    curves = case["risk_curve"]
    for key, estimate in {"estimate": h, "bayes": eta, "prior_only": pi}.items():
        assert [experiment.risk(ProperLoss.cost_weighted(c), estimate, pi) for c in curves["c"]] == close(
            curves[key]
        )


def test_errata():
    def slope(name, label):
        return np.diff(ProperLoss.from_divergence(name).loss(label, [0.4 - 1e-6, 0.4 + 1e-6]))[0] / 2e-6

    found = {
        "table2_variational_weight": MAIN.divergence_by_integral("variational"),
        "table2_kl_loss_0": slope("kl", 0),
        "table2_chi2_loss_1": slope("chi2", 1),
        "section5_5_weight": ProperLoss.from_divergence("triangular").weight(0.3),
        "appendixB_ag_weight": DIVERGENCES["ag_mean"].weight(0.5),
        "appendixG_convolution": DIVERGENCES["triangular"].f(3),
    }
    assert found == close({key: REFERENCE["errata"][key]["correct"] for key in found}, 1e-6)


@pytest.mark.parametrize("loss", [*LOSSES.values(), ProperLoss.cost_weighted(0.3)], ids=repr)
def test_information_is_a_divergence_and_an_integral(loss):
    for experiment, pi in random_experiments():
        information = experiment.information(loss, pi)
        assert loss.bayes_risk(pi) - experiment.risk(loss, experiment.posterior(pi), pi) == close(information)
        assert experiment.divergence(loss.to_divergence(pi)) == close(information)
        assert experiment.information_by_integral(loss, pi) == close(information)
        back = ProperLoss.from_divergence(loss.to_divergence(pi), pi)
        assert back.weight([0.2, 0.7]) == close(loss.weight([0.2, 0.7]))
        assert np.ravel(list(back.masses.items())) == close(np.ravel(list(loss.masses.items())))


@pytest.mark.parametrize("name", DIVERGENCES)
def test_a_divergence_is_an_information_an_integral_and_a_supremum(name):
    d = DIVERGENCES[name]
    for experiment, pi in random_experiments():
        value, witness = experiment.divergence(d), d.derivative(experiment.p / experiment.q)
        assert experiment.information(ProperLoss.from_divergence(d, pi), pi) == close(value)
        assert experiment.divergence_by_integral(d) == close(value)
        assert experiment.p @ witness - experiment.q @ d.conjugate(witness) == close(value)


def test_conjugates_at_and_beyond_their_domains():
    assert DIVERGENCES["variational"].conjugate([-3, 0.5, 1, 1.1]) == close([-1, 0.5, 1, math.inf])
    assert DIVERGENCES["hellinger"].conjugate([-math.inf, 0.5, 1]) == close([-1, 1, math.inf])


def test_f_may_be_written_for_single_numbers():
    kl = Divergence(lambda t: t * math.log(t))
    assert (kl.at_zero, kl.slope_at_infinity) == close((0, math.inf))
    assert MAIN.divergence_by_integral(kl) == close(MAIN.divergence("kl"), 1e-7)


@pytest.mark.parametrize(
    ("positives", "negatives", "p", "q"),
    [
        ([1, 2, 3, 7], [4, 5, 6, math.inf], [0.75, 0.25], [0.25, 0.75]),
        ([0, 0, 0, 0], [0, 0, 1, 2], [1, 0], [0.5, 0.5]),
        ([2, 2, 2, 2], [0, 1, 2, 2], [0, 1], [0.5, 0.5]),
        ([3], [3], [1], [1]),
        (["b", "a"], ["c"], [0.5, 0.5, 0], [0, 0, 1]),
    ],
)
def test_from_samples(positives, negatives, p, q):
    experiment = Experiment.from_samples(positives, negatives, bins=2)
    assert (experiment.p.tolist(), experiment.q.tolist()) == (p, q)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Experiment([1, 2], [0.5, 0.5]), "p must sum to 1"),
        (lambda: Experiment([1], [0.5, 0.5]), "one length"),
        (lambda: Experiment([1, 0], [math.nan, 1]), "q must lie between"),
        (lambda: Experiment.from_samples([], [1]), "at least one"),
        (lambda: Experiment.from_samples(["a"], [1]), "all text or all numbers"),
        (lambda: Experiment.from_samples([math.nan], [1]), "none missing"),
        (lambda: Experiment.from_samples([1], [1], bins=0), "bins must"),
        (lambda: MAIN.information("log", 2), "prior must"),
        (lambda: MAIN.risk("log", [0.5, 0.5]), "each of the 4 cells"),
        (lambda: Divergence(lambda t: t), r"f\(1\) must be 0"),
        (lambda: Divergence(np.log), "convex"),
        (lambda: divergence_of("KL"), "one of variational, kl"),
        (lambda: loss_of("hinge"), "one of square, log"),
        (lambda: LOSSES["log"].loss(0.5, 0.5), "0 or 1"),
        (lambda: LOSSES["log"].loss(1, 1.5), "estimate must"),
        (lambda: LOSSES["log"].to_divergence(0), "strictly between"),
        (lambda: ProperLoss.from_weight(lambda c: c - 0.5), "negative"),
        (lambda: ProperLoss.from_weight(lambda c: c**-2), "infinite"),
        (lambda: ProperLoss.from_bayes_risk(lambda eta: eta**2), "concave"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
