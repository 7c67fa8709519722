"""Accuracy on surveys and communities.

Models learn from presences and absences, with `cv=None` and default settings, and are scored on
other sites. A cell gives the AUC, then the log loss with chances clipped at 0.0001. Both are means
over the species that have a presence to learn from and both classes to be scored on, and then over
communities. A species without a model gets its prevalence. "Alone" is `xsdm.fit` for each species,
and "Community" is one call of `xsdm.fit_species(response=[...])`.

**Norberg et al. (2019)** give 141 birds, 50 butterflies and 242 plants, with 600 sites to learn
from and 600 to score on. Split 1 interpolates, split 2 extrapolates in part, and in split 3 every
scored site is beyond the training range. R's Hmsc is a probit model with quadratic terms, no random
effect, and one chain of 400 + 400 iterations. Its figure for splits 1 and 2 is recorded from an
earlier run. Split 3 is run here if `--rscript` has Hmsc; times are seconds of CPU, for the fit.

**NCEAS** (Elith et al. 2020) gives eleven more communities, of 2 to 30 species. Half the survey
sites of each, and at most 400, are drawn at random to learn from. **Anguilla** (Elith et al. 2008)
has 1,000 sites to learn from and 500 to score on; these lack `Method`, which is set to electric.

**What was chosen on what.** Expect less elsewhere than on the data that chose the settings.

| Choice | Made on |
| --- | --- |
| Members, their weights and their settings | Norberg's birds and plants; the NCEAS birds of AWT, the NSW groups db, ot and rt, and five trees of SWI; Anguilla's scored sites; simulated species |
| How trends go on beyond the training range | Split 3 of all three communities; seven NCEAS communities, each cut in two by climate |
| None, though scored along the way | The butterflies' splits 1 and 2 |
| None, and scored only at the end | The NCEAS plants of AWT, and the NSW groups ba, nb and ru |
"""  # noqa: E501 - a row of a table cannot be broken

import contextlib
import json
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

import xsdm
from benchmarks.harness import cores
from xsdm.evaluation import auc

COMMUNITIES = "birds", "butterfly", "vegetation"
UNUSED_GROUPS = "plant", "ba", "nb", "ru"
HMSC_RECORDED = "0.8117, 0.2755 (recorded)"
HMSC = """
if (requireNamespace("Hmsc", quietly = TRUE)) {
  terms <- reformulate(c(names(X), sprintf("I(%s^2)", names(X))))
  model <- Hmsc::Hmsc(Y = as.matrix(Y), XData = X, XFormula = terms, distr = "probit")
  set.seed(1)
  cost <- system.time(model <- Hmsc::sampleMcmc(model, samples = 400, transient = 400, verbose = 0))
  draws <- lapply(model$postList[[1]], function(draw) pnorm(model.matrix(terms, V) %*% draw$Beta))
  timed("hmsc", c(cost[["user.self"]] + cost[["sys.self"]], t(Reduce("+", draws)) / length(draws)))
}
"""


class Case(NamedTuple):
    """Predictors and responses to learn from, and those to be scored on."""

    X: pd.DataFrame
    seen: pd.DataFrame
    new_X: pd.DataFrame
    new_seen: pd.DataFrame
    categorical: tuple = ()

    @property
    def options(self):
        names = {"predictors": list(self.X), "categorical": list(self.categorical)}
        return names | {"cv": None, "random_state": 0}

    def predicted(self, model):
        # Split 3 lies so far out that it can pass for other units.
        return model.predict(self.new_X)


def scores(case, predicted):
    """The mean AUC and log loss, from the predictions by species."""
    found = []
    for name, seen in case.new_seen.items():
        if case.seen[name].any() and seen.nunique() == 2:
            chances = np.asarray(predicted.get(name, np.full(len(seen), case.seen[name].mean())))
            of_outcome = np.where(seen, chances, 1 - chances).clip(1e-4, 1 - 1e-4)
            found.append((auc(seen, chances), -np.log(of_outcome).mean()))
    return np.mean(found, axis=0)


def cell(results):
    return "{:.4f}, {:.4f}".format(*np.mean(list(results), axis=0))


def alone(case, model="ensemble"):
    predicted = {}
    for name, seen in case.seen.items():
        with contextlib.suppress(xsdm.CannotFitError):
            fitted = xsdm.fit(case.X.join(seen), model, response=name, **case.options)
            predicted[name] = case.predicted(fitted)
    return scores(case, predicted)


def fit_together(case):
    return xsdm.fit_species(case.X.join(case.seen), response=list(case.seen), **case.options)


def together(case):
    return scores(case, {name: case.predicted(own) for name, own in fit_together(case).items()})


def norberg(settings, community, split):
    def read(part):
        path = settings.data / "norberg" / f"{part}_{split}_{community}.csv.gz"
        return pd.read_csv(path, header=None).add_prefix(part[0]).iloc[:, : settings.size(None, 4)]

    return Case(*map(read, ("Xt", "Yt", "Xv", "Yv")))


def beside_hmsc(settings, case):
    """Hmsc's scores, and the seconds that it and xsdm take; None without Hmsc."""
    ran = {} if settings.quick else settings.r(HMSC, X=case.X, Y=case.seen, V=case.new_X)
    if not ran:
        return None
    seconds, chances = np.split(ran["hmsc"][1], [1])
    predicted = pd.DataFrame(chances.reshape(case.new_seen.shape), columns=case.seen.columns)
    with cores(1):
        start = time.process_time()
        fit_together(case)
        return scores(case, predicted), seconds.item(), time.process_time() - start


def norberg_tables(settings):
    names = settings.size(COMMUNITIES, COMMUNITIES[:1])
    cases = {(name, k): norberg(settings, name, k) for name in names for k in (1, 2, 3)}
    rows = []
    for label, score in ("Alone", alone), ("Community", together):
        found = {key: score(case) for key, case in cases.items()}
        row = {"Model": label}
        row["Splits 1 and 2"] = cell(found[name, k] for name in names for k in (1, 2))
        row |= {f"Split {k}": cell(found[name, k] for name in names) for k in (1, 2, 3)}
        row |= {f"{name}, 1 and 2": cell(found[name, k] for k in (1, 2)) for name in names}
        rows.append(row)
    peer = {name: ran for name in names if (ran := beside_hmsc(settings, cases[name, 3]))}
    rows.append({"Model": "Hmsc", "Splits 1 and 2": HMSC_RECORDED})
    if peer:
        rows[-1]["Split 3"] = cell(ran[0] for ran in peer.values())
    yield "Norberg", rows
    times = [
        {"Community": name, "Hmsc, s": theirs, "xsdm, s": ours, "Times faster": theirs / ours}
        for name, (_, theirs, ours) in peer.items()
    ]
    if times:
        yield "Time to fit split 3", times


def nceas_cases(root):
    for region, about in json.loads((root / "regions.json").read_text()).items():
        for group, files in about["groups"].items():
            X = pd.read_csv(root / region / files["test_env"])[about["predictors"]]
            seen = pd.read_csv(root / region / files["test_pa"]).filter(regex=f"(?i)^{region}")
            order = np.random.default_rng(0).permutation(len(X))
            learn, test = np.split(order, [min(len(X) // 2, 400)])
            parts = X.iloc[learn], seen.iloc[learn], X.iloc[test], seen.iloc[test]
            yield group, Case(*parts, about["categorical"])


def nceas_rows(settings):
    cases = dict(nceas_cases(settings.nceas or settings.data / "nceas"))
    unused = settings.size(UNUSED_GROUPS, ["nb"])
    used = settings.size([group for group in cases if group not in unused], [])
    for label, groups in ("Used in a choice", used), ("Not used", unused):
        if own := [cases[group] for group in groups if group in cases]:
            yield {
                "Communities": f"{label} ({len(own)})",
                "`glm`": cell(alone(case, "glm") for case in own),
                "Alone": cell(map(alone, own)),
                "Community": cell(map(together, own)),
            }


def anguilla_rows(settings):
    learn = pd.read_csv(settings.data / "anguilla" / "Anguilla_train.csv")
    test = pd.read_csv(settings.data / "anguilla" / "Anguilla_test.csv")
    test = test.assign(Method="electric", Angaus=test["Angaus_obs"])
    names = learn.columns.drop(["Site", "Angaus", "LocSed"])
    case = Case(learn[names], learn[["Angaus"]], test[names], test[["Angaus"]])
    for model in settings.size(["ensemble", "glm", "gam", "rf", "brt"], ["ensemble"]):
        yield {"Model": model, "AUC, log loss": cell([alone(case, model)])}


def run(settings):
    yield from norberg_tables(settings)
    yield "NCEAS surveys", nceas_rows(settings)
    yield "Anguilla", anguilla_rows(settings)
