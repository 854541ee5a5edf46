"""The command line. An error is one line on standard error and a nonzero exit status."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from fastsvm._cli.run import run

# The module and the function of each command. They take seconds to import, so that waits until the options are read.
_COMMANDS = {"compile": ("precompile", "run"), "demo": ("demo", "run")}
_COMMANDS |= {name: ("commands", name) for name in ("train", "predict", "tune")}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["run"]:
        run(words[1:])
        return 0
    from fastsvm._cli.arguments import UsageError, parse

    try:
        options = parse(words)
        module, name = _COMMANDS[options.command]
        command = getattr(import_module(f"fastsvm._cli.{module}"), name)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place, **more: _tell("warning", message)
            command(options)
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        return 130
    except (UsageError, OSError, ValueError, ImportError, MemoryError, RuntimeError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        _tell("error", cause)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _tell(kind: str, message: object) -> None:
    print(f"fastsvm: {kind}:", *(str(message) or type(message).__name__).split(), file=sys.stderr)
