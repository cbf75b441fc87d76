"""What docs/architecture.md says of the source. `lint-imports` checks the imports."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "classgraft"


def test_no_folder_holds_over_16_files():
    files = (path for path in SOURCE.rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert {f: n for f, n in Counter(path.parent for path in files).items() if n > 16} == {}


def test_no_two_classes_share_a_name():
    texts = (path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"^class ([A-Z]\w*)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_architecture_page_gives_each_folder_its_job():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    folders = [path.parent.name for path in SOURCE.glob("*/__init__.py")]
    assert [name for name in folders if f"| `{name}` |" not in page] == []
