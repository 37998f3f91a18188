import ast
from pathlib import Path

import fewshot_jax

PACKAGE = Path(fewshot_jax.__file__).parent
LOWEST_FIRST = (
    "errors presets console files threads command config layers data onnx losses encoders heads models storage plots"
    " evaluation objectives segmentation training inference reproduction cli"
)


def imported_rooms(node):
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    else:
        names = []
    return [name.split(".")[1] for name in names if name.startswith("fewshot_jax.")]


def test_each_form_of_import_is_seen():
    code = "import fewshot_jax.data.cache\nfrom fewshot_jax import losses\nfrom fewshot_jax.cli.train import main"
    assert [imported_rooms(node) for node in ast.parse(code).body] == [["data"], ["losses"], ["cli"]]


def test_imports_run_one_way():
    ranks = {name: rank for rank, name in enumerate(LOWEST_FIRST.split())}
    imports = {
        (file.relative_to(PACKAGE).parts[0].removesuffix(".py"), room)
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        for room in imported_rooms(node)
    }
    assert len(imports) > 50
    assert {(user, used) for user, used in imports if ranks[used] > ranks.get(user, len(ranks))} == set()
