"""Run a model's Python, as a notebook does. The sandbox confines it as it does this file."""

from importlib.util import find_spec
from typing import Any

from tools.registry import registry

# A model is told which of these are installed, under the names that it imports.
_WELL_KNOWN = (
    "pandas", "polars", "numpy", "scipy", "matplotlib", "seaborn", "plotly", "sklearn", "statsmodels", "sympy",
    "duckdb", "pyarrow", "openpyxl", "xlsxwriter", "docx", "pptx", "pypdf", "reportlab", "PIL", "networkx", "bs4",
)  # fmt: skip


def execute_code(args: dict[str, Any]) -> dict[str, Any]:
    from tools._builtin.notebook import notebook

    return notebook.current().run(args["code"])


def search_tools(args: dict[str, Any]) -> dict[str, Any]:
    from tools._builtin.notebook import search

    return search.answer(args["query"])


def _packages() -> str:
    installed = [name for name in _WELL_KNOWN if (spec := find_spec(name)) and spec.loader]
    return f"Installed packages include {', '.join(installed)}." if installed else "Use the standard library."


registry.register(
    name="execute_code",
    toolset="code_execution",
    schema={
        "name": "execute_code",
        "description": (
            "Run Python in the workspace folder, as a notebook cell. You get what it prints, the value of its last "
            "expression, open matplotlib figures as images, and the names of the files that it wrote. Variables and "
            f"imports last between calls, also after an error. {_packages()} Nothing can be installed, and by default "
            "there is no network and no subprocess. Other tools are plain functions, not async: "
            "`from hermes_tools import some_tool, ToolError`. Find them with search_tools. Each takes keyword "
            "arguments, returns its parsed JSON result, and raises ToolError if it fails. Their results stay in your "
            "variables, so print only what you need. Long output loses its middle."
        ),
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The Python to run. Top-level await works."}},
            "required": ["code"],
            "additionalProperties": False,
        },
    },
    handler=execute_code,
)

registry.register(
    name="search_tools",
    toolset="code_execution",
    schema={
        "name": "search_tools",
        "description": (
            "Find the tools that execute_code can call. Gives the signature and description of the best matches. "
            "Search before you call a tool, and try other words if none fits."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "query": {
                    "type": "string",
                    "description": "A few words for what you want done, or a tool's name. Empty lists all the names.",
                }
            },
            "required": ["query"],
            "additionalProperties": False,
        },
        "annotations": {"readOnlyHint": True},
    },
    handler=search_tools,
)
