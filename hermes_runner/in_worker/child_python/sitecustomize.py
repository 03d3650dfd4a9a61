"""Python imports this as it starts, in a child of a worker. It gives the child what the tool itself can import.

The child may be another interpreter, which doesn't have the runner's packages, so this finds them by their paths.
"""

import os
import sys


def _follow_worker() -> None:
    import json
    from importlib.util import module_from_spec, spec_from_file_location

    given = json.loads(os.environ.get("HERMES_RUNNER_IMPORTS") or "{}")
    if given.get("python") != sys.implementation.cache_tag + sys.abiflags:
        return
    is_ours = os.path.realpath(os.path.dirname(sys.executable)) in map(os.path.realpath, given["environments"])
    if sys.prefix != sys.base_prefix and not is_ours:  # a virtual environment that the tool made, say
        return
    for name, folder in given["own"].items():
        spec = spec_from_file_location(name, os.path.join(folder, "__init__.py"))
        assert spec is not None and spec.loader is not None, "a .py file has both"
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    from hermes_runner.in_worker import search_path
    from hermes_runner.protocol.setups import SearchPath

    search_path.prepare_child(SearchPath(*given["search_path"]), given["runner_packages"])


_follow_worker()
