import ast
from pathlib import Path

import fewshot_jax

PACKAGE = Path(fewshot_jax.__file__).parent
LOWEST_FIRST = (
    "errors console files threads command config layers data losses models evaluation methods training inference"
    " reproduction"
)


def test_imports_run_one_way():
    ranks = {name: rank for rank, name in enumerate(LOWEST_FIRST.split())}
    imports = [
        (file.relative_to(PACKAGE).parts[0].removesuffix(".py"), node.module.split(".")[1])
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fewshot_jax.")
    ]
    assert len(imports) > 100
    assert {(user, used) for user, used in imports if ranks[used] > ranks.get(user, len(ranks))} == set()
