"""The rules for imports that import-linter's contracts cannot state."""

import graphlib
from pathlib import Path

import grimp
import pytest

PACKAGES = ("robot_cl", "robot_cl_sim", "robot_cl_hardware", "robot_cl_policies")


@pytest.fixture(scope="module")
def imports():
    """What each module imports, also inside functions and for type checking."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_there_is_no_import_circle(imports):
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(imports)


def test_a_private_module_is_imported_only_by_its_own_package(imports):
    outsiders = [
        (module, imported)
        for module, some in imports.items()
        for imported in some
        if "._" in imported and not f"{module}.".startswith(imported.partition("._")[0] + ".")
    ]
    assert not outsiders


def test_the_benchmarks_import_no_private_module():
    scripts = [*(Path(__file__).parents[1] / "benchmarks").rglob("*.py")]
    lines = [line.strip() for script in scripts for line in script.read_text().splitlines()]
    ours = [line for line in lines if line.startswith("from robot_cl")]
    assert ours and not [line for line in ours if "._" in line or "import _" in line]
