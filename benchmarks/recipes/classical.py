"""Tree ensembles and linear models, all without ZipMap."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets, decomposition, ensemble, linear_model, pipeline, preprocessing

from recipes.inputs import (
    table_rows,
)
from recipes.registry import (
    SEED,
    Array,
    Feeds,
    recipe,
)
from recipes.sources import (
    LEGACY_OPSET,
)


def row_feeds(data: Array, counts: Iterable[int] = (1, 30, 100_000)) -> Feeds:
    return {f"rows{count}": {"X": table_rows(data, count)} for count in counts}


def export_estimator(estimator: Any, data: Array, target: Array, path: Path) -> None:
    """Fit and convert a scikit-learn estimator."""
    estimator.fit(data, target)
    options = {"zipmap": False} if hasattr(estimator, "classes_") else None
    opsets = {"": LEGACY_OPSET, "ai.onnx.ml": 3}
    model = skl2onnx.to_onnx(
        estimator, data[:1], type(estimator).__name__, options=options, target_opset=opsets
    )
    onnx.save(model, path)


def load_table(loader: Callable[..., Any]) -> tuple[Array, Array]:
    data, target = loader(return_X_y=True)
    return data.astype(np.float32), target


def input_types(data: Array) -> list[tuple[str, Any]]:
    return [("X", FloatTensorType([None, data.shape[1]]))]


@recipe
def forest(path: Path) -> Feeds:
    """StandardScaler and a random forest of 100 trees, fitted on the digits data set."""
    trees = ensemble.RandomForestClassifier(100, random_state=SEED)
    data, target = load_table(datasets.load_digits)
    export_estimator(
        pipeline.make_pipeline(preprocessing.StandardScaler(), trees), data, target, path
    )
    return row_feeds(data, (1, 1000))


@recipe
def gbdt(path: Path) -> Feeds:
    """A gradient-boosted regressor, 300 trees of depth 6, fitted on the diabetes data set."""
    estimator = ensemble.GradientBoostingRegressor(
        n_estimators=300, max_depth=6, learning_rate=0.03, subsample=0.8, random_state=SEED
    )
    data, target = load_table(datasets.load_diabetes)
    export_estimator(estimator, data, target, path)
    return row_feeds(data, (1, 1000))


@recipe
def lightgbm_classifier(path: Path) -> Feeds:
    """100 trees of up to 31 leaves, fitted on the breast cancer data set."""
    data, target = load_table(datasets.load_breast_cancer)
    estimator = lightgbm.LGBMClassifier(random_state=SEED, verbose=-1).fit(data, target)
    model = onnxmltools.convert_lightgbm(estimator, "lightgbm", input_types(data), zipmap=False)
    onnx.save(model, path)
    return row_feeds(data)


@recipe
def xgboost_regressor(path: Path) -> Feeds:
    """100 trees of depth 6, fitted on the diabetes data set."""
    data, target = load_table(datasets.load_diabetes)
    estimator = xgboost.XGBRegressor(learning_rate=0.1, random_state=SEED).fit(data, target)
    onnx.save(onnxmltools.convert_xgboost(estimator, "xgboost", input_types(data)), path)
    return row_feeds(data)


@recipe
def pca_logistic(path: Path) -> Feeds:
    """StandardScaler, PCA to 32 components and logistic regression, on the digits data set."""
    estimator = pipeline.make_pipeline(
        preprocessing.StandardScaler(),
        decomposition.PCA(32, random_state=SEED),
        linear_model.LogisticRegression(max_iter=1000),
    )
    data, target = load_table(datasets.load_digits)
    export_estimator(estimator, data, target, path)
    return row_feeds(data)
