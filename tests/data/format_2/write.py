"""Write saved models in format 2, and what they said, with the release that defined it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from copulavb import CopulaMixture

HERE = Path(__file__).parent


def cases():
    """Each model's name, rows and the keywords of its fit."""
    rng = np.random.RandomState(0)  # whose streams NumPy never changes
    y = np.arange(200) // 25 % 2
    z = 4 * y + rng.normal(size=(7, 200))
    mixed = pd.DataFrame(
        {
            "amount": np.exp(z[0]),
            "count": np.floor(np.exp(z[1] / 2)),
            "rating": np.digitize(z[2], [-1, 0, 2, 3.5]) + 1.0,
            "clipped": z[3].clip(0, 4.5),
            "angle": 40 * z[4] % 360,
            "coded": np.where(rng.rand(200) < 0.05, 999, z[5]),
            "colour": np.where(z[6] > 2, "red", "blue"),
        }
    )
    groups = np.arange(200) // 50
    shifted = z[:3].T + 6 * groups[:, None]
    return [
        ("mixed", mixed.mask(rng.rand(200, 7) < 0.05), {}),
        ("wide", rng.poisson(np.exp(rng.normal(size=(2, 60))[y])), {}),
        ("series", shifted, {"coords": np.arange(200.0), "groups": groups}),
        ("map", z[:2].T / 2, {"coords": np.c_[np.arange(200) // 5, np.arange(200) % 5]}),
        ("zeros", _with_stray_zeros(rng, z), {}),
    ]


def _with_stray_zeros(rng, z):
    X = (50 + 3 * z[:4].T) * (rng.rand(200, 4) > 0.25)
    return np.c_[np.where(rng.rand(200, 4) < 0.05, np.nan, X), z[4] > 2]


def answers(model, X, keywords):
    said = {
        "predict_proba": model.predict_proba(X, **keywords)[::10],
        "score_samples": model.score_samples(X)[::10],
        "impute": model.impute(X)[:30, :6].astype(float),
        "means_": model.means_,
        "stability_": model.stability_,
        "elbo_": model.elbo_,
    }
    return {question: np.asarray(answer).tolist() for question, answer in said.items()}


def main():
    expected = {}
    for name, X, keywords in cases():
        model = CopulaMixture(2, random_state=0).fit(X, **keywords)
        model.save(HERE / f"{name}.json")
        expected[name] = answers(model, X, keywords)
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
