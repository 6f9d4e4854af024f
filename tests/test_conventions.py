"""What keeps the source readable, where no linter checks it."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    path.relative_to(ROOT): ast.parse(path.read_text())
    for package in ("edgenode", "coordinator")
    for path in (ROOT / package).rglob("*.py")
    if "_pb2" not in path.name
}
CLASSES = [node for tree in MODULES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def test_every_file_and_class_says_what_it_is_for():
    assert len(CLASSES) > 200
    assert [path for path, tree in MODULES.items() if not ast.get_docstring(tree)] == []
    assert [each.name for each in CLASSES if not ast.get_docstring(each)] == []


def test_one_name_means_one_type():
    assigned = [
        node.targets[0] for tree in MODULES.values() for node in tree.body if isinstance(node, ast.Assign)
    ]
    aliases = [each.id for each in assigned if re.fullmatch(r"_?[A-Z]+[a-z]\w*", getattr(each, "id", ""))]
    counts = Counter(name.lstrip("_") for name in [*aliases, *(each.name for each in CLASSES)])
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.is_file() else []
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
