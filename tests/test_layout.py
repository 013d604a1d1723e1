"""Which part of the package may import which."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "sors_proxy"

STEPS = {"planner.text", "planner.find", "planner.safety", "planner.cost", "planner.moves", "planner.memory"}
CORE = {"planner", *STEPS, "apis"}
COMMON = {"", "errors", "settings", "values"}  # "" is the package itself, for its version
TOOLS = {"insight", "tune", "verify", "demo"}
BELOW_ROUTES = {*CORE, *COMMON, *TOOLS, "rewriter", "cache", "server", "server.http", "server.observe"}
# A module belongs to the longest name here that holds it. A part may always import itself.
MAY_IMPORT = {
    "planner.text": set(),
    "planner.find": {"planner.text"},
    "planner.safety": {"planner.text", "planner.find"},
    "planner.cost": {"planner.text"},
    "planner.memory": {"planner.text", "planner.find", "planner.cost", "planner.moves"},
    "planner.moves": {"planner.text"},
    "planner": STEPS,
    "apis": CORE,
    "cache": {"errors"},
    "errors": set(),
    "values": set(),
    "settings": {*CORE, *COMMON},
    "rules_file": {*CORE, "errors"},
    "rewriter": {*CORE, *COMMON, "rules_file"},
    "client": {"errors"},
    **{tool: {*CORE, *COMMON, *TOOLS, "rewriter", "rules_file", "client"} for tool in TOOLS},
    "server": CORE,  # the record of a request, which all four folders share
    "server.http": {*COMMON, "apis", "server"},
    "server.observe": {*COMMON, "planner", "server"},
    "server.routes": BELOW_ROUTES,
    "server.runtime": {*BELOW_ROUTES, "rules_file", "server.routes"},
    "cli": {*BELOW_ROUTES, "client", "rules_file", "server.routes", "server.runtime"},
    "": {*COMMON, "cache", "server.routes", "server.runtime"},
    "__main__": {"cli"},
}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def part_of(module):
    name = module.removeprefix("sors_proxy").lstrip(".")
    parts = [part for part in MAY_IMPORT if f"{name}.".startswith(f"{part}.")]
    assert parts, f"{module} has no row in MAY_IMPORT"
    return max(parts, key=len)


def imports(module):
    """Those inside functions and under TYPE_CHECKING too."""
    path, found = MODULES[module], set()
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{home}.{alias.name}") in MODULES else home for alias in node.names}
    return found


def test_each_part_imports_only_what_it_may():
    strays = [
        f"{module} imports {other}"
        for module in MODULES
        for other in imports(module) & MODULES.keys()
        if part_of(other) not in {part_of(module), *MAY_IMPORT[part_of(module)]}
    ]
    assert strays == []


def test_no_modules_of_the_server_import_each_other():
    server = {module for module in MODULES if module.startswith("sors_proxy.server")}
    graph = {module: imports(module) & server for module in server}
    assert set(TopologicalSorter(graph).static_order()) == server


@pytest.mark.parametrize(("parts", "shell"), [(CORE, {"aiohttp", "asyncio", "time"}), ({"cache"}, {"aiohttp"})])
def test_the_core_knows_nothing_of_the_shell(parts, shell):
    used = {other.split(".")[0] for module in MODULES if part_of(module) in parts for other in imports(module)}
    assert used and not used & shell
