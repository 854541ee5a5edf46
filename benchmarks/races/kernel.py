"""Race fastsvm against the installed peers, and write the table and the chart into the docs."""

import argparse
import json
import pickle
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.races import chart, contender, table
from benchmarks.races.contender import LIBRARIES, Entry
from benchmarks.races.table import OURS, OURS_OVR
from benchmarks.support import report
from benchmarks.support.workloads import GROUPS, WORKLOADS, MissingData

DOCS = Path(__file__).resolve().parents[2] / "docs"
BEGIN, END = "<!-- race:begin -->", "<!-- race:end -->"
TEST_ROWS = 10_000


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.races.kernel", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"names or groups ({', '.join(GROUPS)}); default: core and nu, or generated")
    add("--data", type=Path, metavar="FOLDER", help="where the data files are")
    add("--peer-timeout", type=float, metavar="N", help='stop a peer\'s fit or predict and show it as "over N s"')
    add("--libraries", nargs="+", choices=list(LIBRARIES), help="default: all that are installed")
    add("--kkt-rows", type=int, default=20_000, metavar="N", help="the most rows on which to recompute KKT")
    add("--update", action="store_true", help="keep the earlier results that this run does not replace")
    add("--docs", type=Path, default=DOCS, metavar="FOLDER", help="where to write, instead of the project's docs")
    arguments = parser.parse_args()
    arguments.workloads = arguments.workloads or (["core", "nu"] if arguments.data else ["generated"])
    if unknown := [name for name in arguments.workloads if name not in GROUPS and name not in WORKLOADS]:
        parser.error(f"unknown workloads {unknown}; python -m benchmarks.support.workloads lists them")
    if linear := [name for name in arguments.workloads if name == "linear" or name in GROUPS["linear"]]:
        parser.error(f"{linear} have other peers and another measure of quality: run python -m benchmarks.races.linear")
    if absent := [name for name in arguments.libraries or [] if not LIBRARIES[name].is_installed()]:
        parser.error(f"not installed: {', '.join(absent)}")
    if arguments.kkt_rows < 2 or (arguments.peer_timeout is not None and arguments.peer_timeout <= 0):
        parser.error("--kkt-rows must be at least 2, and --peer-timeout positive")
    return arguments


def command(arguments: argparse.Namespace) -> str:
    """As it is published, without this machine's paths."""
    words = ["python -m benchmarks.races.kernel", *arguments.workloads]
    words += ["--data FOLDER"] * bool(arguments.data) + [f"--kkt-rows {arguments.kkt_rows}"]
    words += [f"--peer-timeout {arguments.peer_timeout:g}"] if arguments.peer_timeout else []
    words += ["--libraries", *arguments.libraries] if arguments.libraries else []
    return " ".join(words + ["--update"] * arguments.update)


def runnable(names: list[str], folder: Path | None) -> list[str]:
    found = []
    for name in dict.fromkeys(member for asked in names for member in GROUPS.get(asked, [asked])):
        try:
            WORKLOADS[name].source.files(folder)
            found.append(name)
        except MissingData as error:
            print(f"Skipping {name}: {error}.")
    return found


def race(name: str, libraries: list[str], arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    workload = WORKLOADS[name]
    X, y, X_test, y_test = workload.load(arguments.data)
    tested = np.random.default_rng(0).permutation(len(y_test))[:TEST_ROWS]
    classes = len(np.unique(y)) if workload.estimator.endswith("SVC") else 0
    results = {}
    for library_name in libraries:
        library, path = LIBRARIES[library_name], scratch / "data.pickle"
        with path.open("wb") as file:
            pickle.dump((X.astype(library.dtype), y, X_test[tested].astype(library.dtype), y_test[tested]), file, 5)
        variants: dict[str, dict[str, str]] = {library_name: {}}
        if library_name == OURS and classes > 2:
            variants[OURS_OVR] = {"multiclass": "ovr"}
        for label, options in variants.items():
            entry = Entry(library, workload.estimator, workload.params | options, path, arguments.kkt_rows)
            if figures := contender.run(entry, None if library_name == OURS else arguments.peer_timeout):
                results[label] = figures
                print(f"{name:18}{label:24}", *(f"{cell:>11}" for cell in table.cells(figures)), flush=True)
    return {"estimator": workload.estimator, "shape": list(X.shape), "classes": classes, "results": results}


def starting_record(path: Path, update: bool) -> dict[str, Any]:
    installed = [name for name, library in LIBRARIES.items() if library.is_installed()]
    versions = {name: version(name) for name in [*installed, "numba", "numpy"]} | {"Python": platform.python_version()}
    record = {"processor": report.processor(), "versions": versions, "commands": [], "workloads": {}}
    if not (update and path.exists()):
        return record
    earlier = json.loads(path.read_text(encoding="utf-8"))
    if any(earlier[key] != record[key] for key in ("processor", "versions")):
        sys.exit("The earlier results are from other hardware or versions. Run without --update.")
    return earlier


def page_around_markers(page: Path) -> tuple[str, str]:
    text = page.read_text(encoding="utf-8") if page.exists() else f"# Performance\n\n{BEGIN}\n{END}\n"
    before, _, rest = text.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        sys.exit(f"{page} needs the lines {BEGIN} and {END}.")
    return before, after


def publish(record: dict[str, Any], docs: Path) -> None:
    (docs / "figures").mkdir(parents=True, exist_ok=True)
    (docs / "figures" / "race.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    chart.draw(record, docs / "figures" / "race.png")
    before, after = page_around_markers(docs / "performance.md")
    text = f"{before}{BEGIN}\n{table.markdown(record)}\n{END}{after}"
    (docs / "performance.md").write_text(text, encoding="utf-8")


def main() -> None:
    arguments = parse()
    chart.require_matplotlib()
    page_around_markers(arguments.docs / "performance.md")  # fail before the work, not after
    record = starting_record(arguments.docs / "figures" / "race.json", arguments.update)
    record["commands"] = list(dict.fromkeys([*record["commands"], command(arguments)]))
    libraries = arguments.libraries or [name for name, library in LIBRARIES.items() if library.is_installed()]
    if not (names := runnable(arguments.workloads, arguments.data)):
        sys.exit("There is nothing to run. The group `generated` needs no files.")
    print(f"{'':42}", *(f"{title:>11}" for title in ("fit", "predict", "score", "KKT", "memory")))
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            outcome, earlier = race(name, libraries, arguments, Path(scratch)), record["workloads"].get(name)
            if earlier and earlier["shape"] == outcome["shape"]:
                outcome["results"] = earlier["results"] | outcome["results"]
            record["workloads"][name] = outcome
            publish(record, arguments.docs)  # each time, so that an interrupted race keeps what it has measured
    print(table.summary(record))
    if any(outcome["results"].get(OURS, {}).get("failed") for outcome in record["workloads"].values()):
        sys.exit("fastsvm failed on a workload.")


if __name__ == "__main__":
    main()
