"""For asv: what a new process waits for."""

import subprocess
import sys

timeout = 600

_IMPORTS = "import fastsvm.io; from sklearn.datasets import load_digits; X, y = load_digits(return_X_y=True)"
_FIT = "fastsvm.SVC().fit(X, y).predict(X)"
_SAVE = "fastsvm.save(fastsvm.SVC().fit(X, y), 'digits.fastsvm')"
_NO_COMPILED_CODE = (
    "import os, tempfile; empty = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = empty.name"
)


class ColdStart:
    number, repeat, rounds = 1, 3, 1

    def setup_cache(self) -> None:
        subprocess.run([sys.executable, "-c", f"{_IMPORTS}; {_FIT}; {_SAVE}"], check=True)

    def timeraw_import(self) -> str:
        return "from fastsvm import SVC"

    def time_help(self) -> None:
        subprocess.run([sys.executable, "-m", "fastsvm", "train", "--help"], check=True, capture_output=True)

    def timeraw_first_fit(self) -> tuple[str, str]:
        """With the compiled code on disk."""
        return _FIT, _IMPORTS

    def timeraw_first_fit_ever(self) -> tuple[str, str]:
        """With compiling."""
        return _FIT, f"{_NO_COMPILED_CODE}; {_IMPORTS}"

    def timeraw_first_predict_ever(self) -> tuple[str, str]:
        """With compiling, in a service that only loads a model."""
        return "model.predict(X[:1])", f"{_NO_COMPILED_CODE}; {_IMPORTS}; model = fastsvm.load('digits.fastsvm')"

    timeraw_first_fit_ever.repeat = timeraw_first_predict_ever.repeat = 1
