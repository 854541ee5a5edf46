"""For asv: what a new process waits for."""

import subprocess
import sys

timeout = 600

_IMPORTS = "import fastsvm; from sklearn.datasets import load_digits; X, y = load_digits(return_X_y=True)"
_FIT = "fastsvm.SVC().fit(X, y).predict(X)"
_NO_COMPILED_CODE = (
    "import os, tempfile; empty = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = empty.name"
)


def timeraw_import() -> str:
    return "import fastsvm"


timeraw_import.number, timeraw_import.repeat, timeraw_import.rounds = 1, 3, 1


class ColdStart:
    number, repeat, rounds = 1, 3, 1

    def setup_cache(self) -> None:
        subprocess.run([sys.executable, "-c", f"{_IMPORTS}; {_FIT}"], check=True)

    def timeraw_first_fit(self) -> tuple[str, str]:
        """With the compiled code on disk."""
        return _FIT, _IMPORTS

    def timeraw_first_fit_ever(self) -> tuple[str, str]:
        """With compiling."""
        return _FIT, f"{_NO_COMPILED_CODE}; {_IMPORTS}"

    timeraw_first_fit_ever.repeat = 1
