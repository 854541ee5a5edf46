"""Turns the patch on and off, in this process and in joblib's workers.

It imports none of NumPy, joblib and scikit-learn, because a script may set their environment variables before it
imports them. Each library is patched when the program has imported it.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import wrapt


class Settings(NamedTuple):
    always: bool
    verbose: bool


class _State:
    settings: Settings | None = None  # None while the patch is off
    originals: dict[tuple[Any, str], Any] = {}  # noqa: RUF012  # by the module or class, and the name in it


def patch_sklearn(*, always: bool = False, verbose: bool = False) -> None:
    """Make the classes of `sklearn.svm` fit and predict with fastsvm, here and in joblib's worker processes.

    The estimators stay scikit-learn's own, and so does the model, to within `tol`. The exception is where scikit-learn
    stops short of the optimum, as LIBLINEAR often does, and LIBSVM on features that are far from scaled. The patch goes
    on to the optimum, and so can differ by more. Any other call that fastsvm would refuse or answer differently is left
    to scikit-learn. It does not matter whether the classes have already been imported.

    Parameters
    ----------
    always : bool, default=False
        Also take the calls that are too small to gain, which is of use in testing.
    verbose : bool, default=False
        For each fit, print to standard error who solved it and why.

    Examples
    --------
    >>> import fastsvm
    >>> from sklearn.svm import SVC
    >>> fastsvm.patch_sklearn()
    >>> SVC().fit([[0], [1]], ["no", "yes"]).predict([[2]]).tolist()
    ['yes']
    >>> fastsvm.unpatch_sklearn()
    """
    _State.settings = Settings(always, verbose)
    wrapt.register_post_import_hook(_patch_svm, "sklearn.svm")
    wrapt.register_post_import_hook(_patch_joblib, "joblib")


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. The models that were fitted meanwhile keep working."""
    _State.settings = None
    while _State.originals:
        (owner, name), original = _State.originals.popitem()
        setattr(owner, name, original)


def _replace(owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
    """`stand_in` gets the settings and the original before the caller's arguments."""
    if _State.settings is None or (owner, name) in _State.originals:
        return
    original = _State.originals[owner, name] = getattr(owner, name)

    @wraps(original)
    def replacement(*arguments: Any, **named: Any) -> Any:
        if (settings := _State.settings) is None:  # another thread has turned the patch off
            return original(*arguments, **named)
        return stand_in(settings, original, *arguments, **named)

    setattr(owner, name, replacement)


def _patch_svm(module: Any) -> None:
    if _State.settings is not None:
        from fastsvm._patch.routines import find_routines

        for routine in find_routines():
            _replace(routine.module, routine.name, routine.call)


def _patch_joblib(joblib: Any) -> None:
    for backend in (joblib.parallel.LokyBackend, joblib.parallel.MultiprocessingBackend):
        _replace(backend, "submit", _submit)


def _submit(settings: Settings, submit: Callable[..., Any], backend: Any, func: Any, *rest: Any, **named: Any) -> Any:
    """The patch goes with each task, because a worker may have begun before it, and may outlive it."""
    return submit(backend, partial(_run_patched, settings, func), *rest, **named)


def _run_patched(settings: Settings, task: Callable[[], Any]) -> Any:
    was_off = _State.settings is None
    patch_sklearn(**settings._asdict())
    try:
        return task()
    finally:
        if was_off:
            unpatch_sklearn()
