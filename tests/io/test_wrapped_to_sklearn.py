"""`to_sklearn` of our estimators inside scikit-learn's wrappers."""

import pickle
from functools import partial

import numpy as np
import pytest
import sklearn.svm
import skops.io
from numpy.testing import assert_allclose
from sklearn import ensemble, feature_selection, multiclass, multioutput
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from fastsvm import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, LocalSVC, NuSVC, QuantileSVR, TableEncoder, kernels
from fastsvm.io import RangeScaler, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

rows, groups = make_blobs(240, 5, centers=3, center_box=(-2, 2), random_state=0)
X, y, NEW = rows[:120], groups[:120], rows[120:]
PROBABLE = {"probability": True, "random_state": 0}
WRAPPED = [
    (make_pipeline(feature_selection.RFE(SVC(kernel="linear")), LogisticRegression()), y),
    (feature_selection.RFECV(LinearSVC(**PROBABLE), cv=2), y),
    (feature_selection.SelectFromModel(LinearSVC(**PROBABLE), threshold=0.3), y % 2),
    (feature_selection.SelectFromModel(SVC(kernel="linear", multiclass="mixed", **PROBABLE)), y),
    (make_column_transformer((feature_selection.RFE(LinearSVR()), [0, 1, 2]), (RangeScaler(), [3])), y),
    (make_pipeline(feature_selection.SequentialFeatureSelector(SVC(kernel="laplacian"), cv=2), NuSVC()), y),
    (CalibratedClassifierCV(SVC(**PROBABLE), cv=2), y % 2),
    (CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC(multiclass="ovo", **PROBABLE)), cv=2), y),
    (CalibratedClassifierCV(FrozenEstimator(SVC(multiclass="mixed").fit(X, y))), y),
    (ensemble.BaggingClassifier(SVC(kernel=kernels.Laplacian(0.2)), 3, random_state=0), y % 2),
    (ensemble.BaggingClassifier(SVC(multiclass="ovr", **PROBABLE), 3, random_state=0), y),
    (ensemble.BaggingRegressor(SVRCV(Cs=2, gammas=2, cv=2), 2, random_state=0), y),
    (ensemble.AdaBoostClassifier(SVC(C=100), n_estimators=2, random_state=0), y),
    (ensemble.VotingClassifier([("a", SVC(**PROBABLE)), ("b", LinearSVC(**PROBABLE))], voting="soft"), y),
    (ensemble.StackingClassifier([("a", SVCCV(Cs=2, gammas=2, cv=2))], LinearSVC(), cv=2), y % 2),
    (multiclass.OneVsRestClassifier(SVC(class_weight={1: 5}, **PROBABLE)), y),
    (multiclass.OneVsRestClassifier(GridSearchCV(SVC(), {"C": [1, 2]}, cv=2)), y),
    (multiclass.OneVsOneClassifier(NuSVC()), y),
    (multioutput.ClassifierChain(SVC(**PROBABLE)), X[:, :2] > 0),
    (TunedThresholdClassifierCV(SVC(**PROBABLE), cv=2), y % 2),
    (TransformedTargetRegressor(QuantileSVR(quantile=0.8), transformer=StandardScaler()), X[:, 0]),
    (GridSearchCV(make_pipeline(SVR()), {"svr": [SVR(kernel=kernels.RBF(0.1)), LinearSVR()]}, cv=2), X[:, 0]),
]


@pytest.mark.parametrize(("model", "target"), WRAPPED)
def test_a_wrapper_answers_as_before_and_holds_nothing_of_ours(model, target):
    model = clone(model).fit(X, target)
    before = pickle.dumps(model, 4)  # a later protocol records that predicting has made the arrays read-only
    saved = pickle.dumps(to_sklearn(model))
    assert b"fastsvm" not in saved and pickle.dumps(model, 4) == before
    result = pickle.loads(saved)
    methods = ("predict", "decision_function", "predict_proba", "predict_log_proba", "transform")
    for name in (name for name in methods if hasattr(model, name)):
        found, expected = (getattr(each, name)(NEW) for each in (result, model))
        found, expected = np.exp([found, expected]) if "log" in name else (found, expected)
        assert_allclose(found, expected, atol=0.01, err_msg=name)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("member", [SVC(C=100), NuSVC(nu=0.2), SVC(C=100, **PROBABLE), SVC(C=100, multiclass="ovo")])
def test_a_wrapper_reads_the_same_scores_where_votes_are_tied(member, output):
    model = CalibratedClassifierCV(member, cv=2, ensemble=False).fit(X, np.arange(len(X)) % 4)
    ours = model.calibrated_classifiers_[0].estimator
    by_pairs = clone(member).set_params(multiclass="ovo").fit(X, np.arange(len(X)) % 4).decision_function(NEW)
    assert np.count_nonzero(by_pairs.argmax(axis=1) != by_pairs.round().argmax(axis=1)) > 3
    saved = pickle.dumps(to_sklearn(model))
    assert b"fastsvm" not in saved
    with sklearn.config_context(transform_output=output):
        theirs = pickle.loads(saved)
        scores = theirs.calibrated_classifiers_[0].estimator.decision_function
        assert scores.__name__ == "decision_function"
        assert_allclose(scores(NEW), ours.decision_function(NEW), atol=1e-4)
        # From scikit-learn 1.10 the wrapper prefers a member's probabilities, which LIBSVM couples less precisely.
        assert_allclose(theirs.predict_proba(NEW), model.predict_proba(NEW), atol=0.01 if member.probability else 1e-4)


@pytest.mark.parametrize("way", ["auto", "ovr", "mixed"])
def test_a_converted_wrapper_survives_skops(way):
    model = CalibratedClassifierCV(SVC(C=100, multiclass=way), cv=2).fit(X, np.arange(len(X)) % 4)
    saved = skops.io.dumps(to_sklearn(model))
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert_allclose(loaded.predict_proba(NEW), model.predict_proba(NEW), atol=1e-4)


def test_a_template_keeps_the_parameters_that_both_libraries_have():
    template = SVC(C=3.0, kernel=kernels.Polynomial(degree=2, gamma=0.5), n_jobs=1, class_weight="balanced")
    result = to_sklearn(ensemble.BaggingClassifier(template, 2).fit(X, y))
    expected = sklearn.svm.SVC(C=3.0, kernel="poly", degree=2, gamma=0.5, class_weight="balanced")
    assert result.estimator.get_params() == expected.get_params() | {"coef0": template.kernel.coef0}
    assert result.fit(X, y).score(X, y) > 0.7


def test_a_pipeline_keeps_its_lambdas_and_its_linear_class():
    model = make_pipeline(FunctionTransformer(lambda rows: rows**2), LinearSVC(C=2.0)).fit(X, y)
    result = to_sklearn(model)
    assert type(result[-1]) is sklearn.svm.LinearSVC and result[-1].C == 2.0 and type(model[-1]) is LinearSVC
    assert_allclose(result.decision_function(NEW), model.decision_function(NEW))


class Clipped(LinearSVR):
    def predict(self, X):
        return super().predict(X).clip(0)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (CalibratedClassifierCV(make_pipeline(TableEncoder(), SVC()), cv=2), "TableEncoder"),
        (ensemble.BaggingClassifier(LocalSVC(), 2), "LocalSVC"),
        (ensemble.BaggingClassifier(SVC(kernel="tanimoto"), 2), "tanimoto"),
        (ensemble.BaggingRegressor(Clipped(), 2), "Clipped has a predict of its own"),
        (sklearn.svm.SVC(kernel=kernels.RBF(0.1)), "RBF"),
        (SVC(kernel=partial(kernels.Laplacian(0.1))), "Laplacian"),
    ],
)
def test_anything_of_ours_that_would_remain_is_refused_by_name(model, name):
    model = clone(model).fit(X, y)
    with pytest.raises(ValueError, match=name):
        to_sklearn(model)
