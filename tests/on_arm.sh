#!/usr/bin/env bash
# Runs the tile and parity tests on 64-bit ARM, under qemu's user-mode emulation. It takes too long for CI.
#
#     tests/on_arm.sh FOLDER [pytest arguments]
#
# It needs Debian 12 and its package qemu-user. Python and the wheels for ARM go into FOLDER, where later runs find them.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:?name a folder to work in}" && cd "$1" && shift
work=$PWD

if [ ! -d site ]; then
    mkdir -p apt/lists/partial apt/cache/archives/partial root && touch apt/status
    arm=(-o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o "Dir::State::Lists=$work/apt/lists"
        -o "Dir::State::status=$work/apt/status" -o "Dir::Cache=$work/apt/cache")
    apt-get "${arm[@]}" -qq update
    apt-get "${arm[@]}" -qq install --yes --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
    for package in apt/cache/archives/*.deb; do dpkg -x "$package" root; done
    pip install --quiet --target site --python-version 3.11 --only-binary=:all: \
        --platform manylinux2014_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux_2_28_aarch64 \
        numba numpy scipy scikit-learn joblib psutil tqdm webencodings xopen pandas pytest hypothesis skops
fi

# Emulated Python cannot start another, so tests that need a process of their own are left out.
[ $# -gt 0 ] || set -- tests/tiles/test_processors.py::test_tiles_on_this_processor tests/solver/test_cholesky.py \
    tests/solver/test_smo_and_newton.py tests/model/test_shapley.py::test_each_kernel \
    tests/estimators/test_sklearn_api.py::test_attributes_and_scores_are_scikit_learns
cd "$project"
PYTHONPATH="$work/site:$project" NUMBA_CACHE_DIR="$work/compiled" OPENBLAS_NUM_THREADS=1 \
    qemu-aarch64 -cpu neoverse-n1 -L "$work/root" "$work/root/usr/bin/python3.11" -m pytest "$@"
