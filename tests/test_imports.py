"""Imports go one way between files, as import-linter has them go between folders."""

import graphlib

import grimp


def test_no_file_imports_itself_by_way_of_others():
    """Imports within functions count too. Any file may take the package's `__version__`."""
    graph = grimp.build_graph("cxr_jax", cache_dir=None)
    imports = {
        module: graph.find_modules_directly_imported_by(module)
        for module in graph.modules - {"cxr_jax"}
    }
    assert "cxr_jax.base.messages" in imports["cxr_jax.cli"]
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError names the files
