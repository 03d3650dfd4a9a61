"""Prints what the public modules and objects offer, with each function's parameters."""

import inspect
import json

import hermes_runner
import tools.registry
import toolsets


def describe(value):
    if isinstance(value, type) and issubclass(value, Exception):
        return {"bases": [base.__name__ for base in value.__mro__]}
    if not callable(value):
        return {}
    parameters = [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(value).parameters.values()
    ]
    return {
        "parameters": parameters,
        "is_class": isinstance(value, type),
        "is_async": inspect.iscoroutinefunction(value),
    }


def members(owner, names=None):
    if names is None:
        names = [name for name in dir(owner) if not name.startswith("_")]
    return {name: describe(getattr(owner, name)) for name in names}


with hermes_runner.Runner(toolsets=["text_processing"]) as runner:
    with_methods = [name for name in ("__enter__", "__exit__", "__aenter__", "__aexit__") if hasattr(runner, name)]
    exported = {
        "hermes_runner": members(hermes_runner, hermes_runner.__all__),
        "tools.registry": members(tools.registry, tools.registry.__all__),
        "with Runner": {name: {} for name in with_methods},
    }
    reachable = {
        "Runner": members(runner),
        "Runner.registry": members(runner.registry),
        "registry": members(tools.registry.registry),
        "toolsets": members(toolsets),
    }
    if hasattr(runner, "session"):
        reachable["Session"] = members(runner.session("alice"))
print(json.dumps({"exported": exported, "reachable": reachable}))
