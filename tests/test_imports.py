import graphlib

import grimp


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("streamcp", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert (
        len(list(graphlib.TopologicalSorter(imports).static_order())) > 100
    )  # a circle raises, and is named
