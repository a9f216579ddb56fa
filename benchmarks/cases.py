"""The eight published cases, over several seeds, measured on a million fresh windows."""

import numpy as np

from common import cpu_timed, header, row
from stlwatch.explainer.anchors.draws import explain_by_drawing, warm_up
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import holds
from stlwatch.signals import Windows
from stlwatch.simulators.cases import CASES, load_case

SEEDS = 20
# The anchors of Chiu, Le Ny and David (2023).
PUBLISHED = {
    "thermostat": "once[0,1](temperature > 20)",
    "alarm1": "once[5,15](rpm > 4750)",
    "alarm2": "once[0,20](speed > 120)",
    "alarm3": "once[13,15](speed > 35) and historically[0,14](rpm < 3000)",
    "alarm4": "once[11,15](speed > 50) and historically[0,15](rpm < 3000)",
    "alarm5": "once[5,15](speed > 65) and historically[0,15](rpm < 3000)",
    "passing": "throttle > 0.9 and once[0,3](speed < 70) and historically[1,3](speed > 45)",
    "acas_xu": f"once[1,3](theta > {np.pi / 2}) and once[0,3](rho > 3500)",
}


def run(name, margin=None):
    case = load_case(name)
    windows, agrees = case.draw(np.random.default_rng(10**6), 1_000_000)

    def on_fresh(formula):
        matched = holds(parse_formula(formula), case.signals, Windows.of(windows))
        return agrees[matched].mean(), matched.mean()

    def explain(seed):
        settings = SearchSettings(precision=case.precision, margin=case.margin if margin is None else margin, seed=seed)
        return cpu_timed(
            lambda: explain_by_drawing(case.instance, case.decision, case.draw, case.signals, settings, case.spans)[0]
        )

    runs = [explain(seed) for seed in range(SEEDS)]
    precisions, coverages = np.array([on_fresh(each.formula) for _, each in runs if each.formula]).T
    row(
        *(name + ("" if margin is None else f", margin {margin}"), f"{len(coverages)} of {SEEDS}"),
        *(f"{max(seconds for seconds, _ in runs):.2f} s", f"{precisions.min():.4f}"),
        *(f"{coverages.min():.4f}", f"{np.median(coverages):.4f}", "{:.4f}, {:.4f}".format(*on_fresh(PUBLISHED[name]))),
    )


if __name__ == "__main__":
    warm_up()
    header("Case", "Certified", "Slowest", "Least precision", "Least coverage", "Median coverage", "The paper's anchor")
    for name in CASES:
        run(name)
    run("acas_xu", margin=0)
