"""The models to compare. These are plain functions: the protocol decides which rows each may see."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler


def fit(features: np.ndarray, outcome: np.ndarray, kind: str, depth: int) -> Pipeline:
    """Called once for each model, with all the training rows. Seed whatever is random."""
    if kind == "linear":
        model = make_pipeline(StandardScaler(), LogisticRegression())
    else:
        model = make_pipeline(RandomForestClassifier(n_estimators=30, max_depth=depth, random_state=0))
    return model.fit(features, outcome)


def risk(model: Pipeline, features: np.ndarray) -> np.ndarray:
    """Called with batches of any size, so a row's answer must not depend on the other rows."""
    return np.asarray(model.predict_proba(features)[:, 1])
