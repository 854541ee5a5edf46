"""What a user's type checker sees."""

import re
from pathlib import Path

import pytest

import fastsvm

api = pytest.importorskip("mypy.api")


@pytest.mark.slow
def test_every_public_name_has_a_type_and_no_other_name_passes(tmp_path, monkeypatch):
    lines = ["import fastsvm", "fastsvm.SVCC", 'fastsvm.SVC(C="large")']
    (tmp_path / "use.py").write_text("\n".join(lines + [f"reveal_type(fastsvm.{name})" for name in fastsvm.__all__]))
    (tmp_path / "fastsvm").symlink_to(Path(fastsvm.__file__).parent)
    monkeypatch.chdir(tmp_path)
    said = api.run(["--strict", "--follow-imports=silent", "--no-site-packages", "use.py"])[0]
    assert re.findall(r"use.py:(\d+): error", said) == ["2", "3"]
    types = re.findall(r'Revealed type is "(.*)"', said)
    assert len(types) == len(fastsvm.__all__) and "Any" not in types
