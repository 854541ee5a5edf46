"""The command line's options: long ones, and svm-train's letters with their meanings."""

import argparse
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import fastsvm
from fastsvm._cli.run import RUN_SUMMARY
from fastsvm._tiles.kernel_spec import KINDS

# `_NUMBERED` and `_KERNELS` are in the order of svm-train's numbers.
_NUMBERED = {"c-svc": "SVC", "nu-svc": "NuSVC", "one-class": "OneClassSVM", "epsilon-svr": "SVR", "nu-svr": "NuSVR"}
_UNNUMBERED = {"linear-svc": "LinearSVC", "linear-svr": "LinearSVR", "local-svc": "LocalSVC", "local-svr": "LocalSVR"}
TYPES = _NUMBERED | _UNNUMBERED
_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed", *(kind.name for kind in KINDS if not kind.in_libsvm))
_LABEL = r"[+-]?\d+(?:\.0*)?"


class UsageError(Exception):
    """Options that make no sense, found before any work is done."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def _spelled_out(arguments: Sequence[str]) -> list[str]:
    """Rewrite what argparse cannot read: svm-train's `-wi weight` and `-h 0`, and values such as -1e-3."""
    words: list[str] = []
    rest = list(arguments)
    while rest:
        word = rest.pop(0)
        if weighted := re.fullmatch(f"-w({_LABEL})", word):
            word = f"--weight={weighted[1]}:{rest.pop(0) if rest else ''}"
        elif word == "-h" and rest[:1] in (["0"], ["1"]):
            word = f"--shrinking={rest.pop(0)}"
        elif re.match(r"-\.?\d", word) and words and re.fullmatch(r"--?[a-z][\w-]*", words[-1]):
            word = f"{words.pop()}={word}"
        words.append(word)
    return words


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="fastsvm", description="Exact SVMs on files in LIBSVM's format.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"fastsvm {fastsvm.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> Callable[..., Any]:
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        flags: dict[str, list[str]] = {}
        own.set_defaults(flags=flags)  # so that a command can name an option that it has no use for

        def add(*spellings: str, **settings: Any) -> None:
            flags.setdefault(own.add_argument(*spellings, **settings).dest, []).extend(spellings)

        return add

    add = command("train", "Fit a model and save it, or cross-validate.")
    _add_fitting(add, epsilon="0.1, or 0 for linear-svr", more_types=_UNNUMBERED)
    add("-t", "--kernel", type=_named(_KERNELS), help=f"the kernel: {_listing(_KERNELS)} (default: rbf)")
    gammas = "a number, scale, or auto for 1 / features"
    add("-g", "--gamma", type=_gamma, help=f"the kernel's gamma: {gammas} (default: auto)")
    add("-c", "--cost", dest="C", type=float, help="the penalty C (default: 1)")
    add("-n", "--nu", type=float, help="nu of nu-svc, one-class and nu-svr (default: 0.5)")
    add("-v", "--folds", "--cv", type=_at_least(2), metavar="N", help="cross-validate on N folds, and save no model")
    add("--loss", help="the loss: [squared_]hinge for linear-svc, or [squared_]epsilon_insensitive for linear-svr")
    add("--penalty", choices=["l2", "l1"], help="of linear-svc; l1 sets many weights to zero (default: l2)")
    add("--intercept-scaling", type=float, metavar="S", help="the linear types' constant feature; inf for no penalty")
    add("--cell-size", type=int, metavar="ROWS", help="rows in a local cell; more is closer (default: 8000)")

    add = command("predict", "Predict the rows of a file, and score them if it has labels.")
    add("data", help="rows in LIBSVM's format, with or without labels")
    add("model", help="a model of fastsvm's or of LIBSVM's")
    add("output", nargs="?", help="a file for the predictions, one a line (default: print them if there are no labels)")
    _add_shared(add, "write each class's probability too")

    add = command("tune", "Choose the kernel, C and gamma by cross-validation, and save the best model.")
    _add_fitting(add, epsilon="a tenth of the spread of the targets")
    kernels = _list_of(_named(_KERNELS))
    add("-t", "--kernels", "--kernel", type=kernels, metavar="K,K", help="those to try (default: linear,rbf,laplacian)")
    add("-g", "--gammas", "--gamma", type=_list_of(_gamma), metavar="G,G", help="gammas to try (default: a grid)")
    add("-c", "--costs", "--cost", dest="Cs", type=_list_of(float), metavar="C,C", help="Cs to try (default: a grid)")
    add("-v", "--folds", "--cv", type=_at_least(2), default=5, metavar="N", help="folds to score on (default: 5)")
    add("--prune", action=argparse.BooleanOptionalAction, help="finish only the leaders (default: on the default grid)")
    add("--libsvm", action="store_true", help="write LIBSVM's format, and try only the models that it can hold")
    add("--scoring", help="the name of a scikit-learn scorer (default: accuracy, or r2 for regression)")

    command("run", RUN_SUMMARY)  # only for the help, as it reads its own options

    add = command("compile", "Fill the compile cache, so that no later fit or prediction has to compile.")
    add("-q", "--quiet", action="store_true", help="print only errors")

    add = command("demo", "Train, score and time beside scikit-learn, on generated data.")
    add("--rows", type=_at_least(20), default=12_000, help="training rows (default: 12000)")
    return parser.parse_args(_spelled_out(arguments))


def _add_fitting(add: Callable[..., Any], epsilon: str, more_types: Collection[str] = ()) -> None:
    add("data", help="training rows in LIBSVM's format")
    add("model", nargs="?", help="the file to write (default: the data's name with .model, in this folder)")
    types = _listing(_NUMBERED, more_types)
    add("-s", "--type", type=_named(_NUMBERED, more_types), default="c-svc", help=f"the model: {types} (default: 0)")
    add("--scale", action="store_true", help="scale each feature to [-1, 1], and store the scaling in the model")
    add("--test", metavar="FILE", help="also score the model on this file")
    add("--multiclass", choices=["auto", "ovo", "ovr", "mixed"], help="how classes are combined (default: auto)")
    add("-d", "--degree", type=int, help="degree of the poly kernel (default: 3)")
    add("-r", "--coef0", type=float, help="constant of the poly and sigmoid kernels (default: 0)")
    add("-p", "--epsilon", type=float, help=f"errors of epsilon-svr up to this size cost nothing (default: {epsilon})")
    add("-m", "--cache-size", type=float, metavar="MB", help="for cached kernel values (default: a third of memory)")
    add("-e", "--tol", type=float, help="the stopping tolerance (default: 0.001, or 0.0001 for the linear types)")
    add("-w", "--weight", type=_weight, action="append", metavar="I:W", help="multiply class I's C by W; or -wI W")
    add("--shrinking", type=int, choices=[0, 1], help="set settled rows aside for a while (default: 1)")
    add("--max-time", type=float, metavar="SECONDS", help="stop a fit after this long, with a warning")
    add("--seed", type=int, help="seeds the folds, and the local types' samples (default: 0)")
    add("--device", choices=["cpu", "cuda"], help="where kernel values are computed (default: cpu)")
    _add_shared(add, "calibrate probabilities")


def _add_shared(add: Callable[..., Any], probability: str) -> None:
    add("--probability", action="store_true", help=probability)
    add("-b", dest="probability", type=int, choices=[0, 1], help="1 is the same as --probability")
    add("--zero-based", action="store_const", const=True, help="DATA's indices start at 0, even if no 0 appears")
    add("--one-based", action="store_const", const=False, dest="zero_based", help="DATA's indices start at 1")
    add("--multilabel", action="store_const", const=True, help="each row has a set of labels, as in 0,2")
    add("-j", "--jobs", dest="n_jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("-q", "--quiet", action="store_true", help="print only errors, warnings and the results of -v, --test and tune")


def _listing(names: Collection[str], unnumbered: Collection[str] = ()) -> str:
    return ", ".join([*(f"{number} or {name}" for number, name in enumerate(names)), *unnumbered])


def _named(names: Collection[str], unnumbered: Collection[str] = ()) -> Callable[[str], str]:
    spellings = {str(number): name for number, name in enumerate(names)}

    def name(word: str) -> str:
        word = word.lower().replace("_", "-").replace("polynomial", "poly")
        if word not in (*spellings, *names, *unnumbered):
            raise argparse.ArgumentTypeError(f"expected {_listing(names, unnumbered)}; got {word!r}")
        return spellings.get(word, word)

    return name


def _gamma(word: str) -> float | str:
    if word in ("scale", "auto"):
        return word
    try:
        return float(word) or "auto"  # as in svm-train
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, scale or auto; got {word!r}") from None


def _at_least(least: int) -> Callable[[str], int]:
    def integer(word: str) -> int:
        if int(word) < least:
            raise argparse.ArgumentTypeError(f"expected at least {least}; got {word}")
        return int(word)

    return integer


def _list_of(item: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def comma_separated(word: str) -> list[Any]:
        return [item(piece.strip()) for piece in word.split(",")]

    return comma_separated


def _weight(word: str) -> tuple[float, float]:
    try:
        label, weight = map(float, word.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a label and a weight, as in 1:5 or -w1 5; got {word!r}") from None
    return label, weight
