"""How an estimator declares its parameters, and how its docstring comes to describe each of them.

Every estimator is a dataclass. Its generated constructor stores the arguments unchanged, as scikit-learn asks, and a
pickle from before a parameter existed gets that parameter's default.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")

_REFERENCES = """References
----------
.. [1] C.-C. Chang and C.-J. Lin, LIBSVM, https://github.com/cjlin1/libsvm. Its `svm.cpp` defines the
   problems and the stopping rule that fastsvm keeps.
.. [2] The scikit-learn user guide, "Support Vector Machines", https://scikit-learn.org/stable/modules/svm.html."""


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(cls: type[T]) -> type[T]:
    """Make the annotated attributes of a class, and those of its decorated bases, its keyword parameters."""
    return dataclass(kw_only=True, eq=False, repr=False)(cls)


@dataclass_transform(kw_only_default=True, eq_default=False)
def public_estimator(*shared: str, like: type | None = None) -> Callable[[type[T]], type[T]]:
    """`with_parameters`, and complete the docstring's Parameters and Attributes.

    An entry comes from the first to have it among that docstring, the `shared` texts and the bases' docstrings. A
    parameter that none of those describes is `like` that of another estimator.
    """

    def complete(cls: type[T]) -> type[T]:
        cls = with_parameters(cls)
        own, *bases = (each.__doc__ or "" for each in cls.__mro__ if each.__module__.startswith("fastsvm"))
        parameters, attributes = (_entries(title, own, *shared, *bases) for title in ("Parameters", "Attributes"))
        for name, entry in _entries("Parameters", like.__doc__ or "").items() if like else ():
            if name in inspect.signature(cls).parameters:
                parameters.setdefault(name, entry)
        summary, *given = re.split(r"\n\n(?=\w+\n-+\n)", inspect.cleandoc(own))
        sections = ["Parameters\n----------", *parameters.values(), "\nAttributes\n----------", *attributes.values()]
        others = (section for section in given if not section.startswith(("Parameters", "Attributes")))
        cls.__doc__ = "\n\n".join([summary, "\n".join(sections), *others, _REFERENCES])
        cls.__module__ = "fastsvm"  # so that pickles name the public class, and not the module that defines it
        return cls

    return complete


def _entries(title: str, *docstrings: str) -> dict[str, str]:
    """Those of one section, by name."""
    sections = re.findall(rf"{title}\n-+\n(.*?)(?:\n\n|$)", "\n\n".join(map(inspect.cleandoc, docstrings)), re.S)
    entries: dict[str, str] = {}
    for entry in filter(None, re.split(r"\n(?=\w)", "\n".join(sections))):
        entries.setdefault(entry.split(" :")[0], entry)
    return entries
