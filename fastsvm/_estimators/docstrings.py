"""Completes an estimator's docstring from those of its bases, so that each parameter is described once."""

import inspect
import re
from typing import TypeVar

T = TypeVar("T")

_REFERENCES = """References
----------
.. [1] C.-C. Chang and C.-J. Lin, LIBSVM, https://github.com/cjlin1/libsvm. Its `svm.cpp` defines the
   problems and the stopping rule that fastsvm keeps.
.. [2] The scikit-learn user guide, "Support Vector Machines", https://scikit-learn.org/stable/modules/svm.html."""


def documented(cls: type[T]) -> type[T]:
    """Replace {parameters} and {attributes} with those sections of the bases' docstrings, and add the references."""
    ours = [inspect.cleandoc(base.__doc__ or "") for base in cls.__mro__[1:] if base.__module__.startswith("fastsvm")]
    sections = {}
    for title in ("Parameters", "Attributes"):
        text = "\n".join(re.findall(rf"{title}\n-+\n(.*?)(?:\n\n|$)", "\n\n".join(ours), re.S))
        entries: dict[str, str] = {}
        for entry in re.split(r"\n(?=\w)", text):  # a subclass's description replaces that of its base
            entries.setdefault(entry.split(" :")[0], entry)
        sections[title.lower()] = "\n".join(entries.values())
    cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '').format(**sections)}\n\n{_REFERENCES}"
    cls.__module__ = "fastsvm"  # so that pickles name the public class, and not the module that defines it
    return cls
