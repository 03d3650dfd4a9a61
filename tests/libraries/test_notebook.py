"""Data libraries in a project's `.venv`, which a model's Python uses with nothing configured."""

import os
import subprocess

import pytest

from support import call

ENVIRONMENT = os.environ.get("LIBRARIES_VENV")
pytestmark = pytest.mark.skipif(
    not ENVIRONMENT, reason="LIBRARIES_VENV is not set; .ci/checks/libraries installs the libraries and sets it"
)

# Each has its code, its output, the files that it names, and how many figures it gives.
CELLS = [
    (
        "import polars as pl\nfrom hermes_tools import rows\n"
        "joined = pl.read_csv('teams.csv').join(pl.DataFrame(rows()), on='id')\n"
        "joined.write_parquet('joined.parquet')\njoined['n'].sum()",
        "30\n",
        ["joined.parquet"],
        0,
    ),
    (
        "import duckdb\nduckdb.sql(\"copy (from 'joined.parquet') to 'joined.csv'\")\n"
        "duckdb.sql('select max(n) from joined').fetchall()",
        "[(20,)]\n",
        ["joined.csv"],
        0,
    ),
    ("import seaborn as sns\nsns.set_theme()\nsns.barplot(joined.to_pandas(), x='team', y='n');", "", None, 1),
    ("sns.relplot(joined.to_pandas(), x='id', y='n', col='team');", "", None, 1),
    ("import seaborn.objects as so\nso.Plot(joined.to_pandas(), x='id', y='n').add(so.Dot())", None, None, 1),
]


def test_polars_duckdb_and_seaborn_share_a_tools_rows(project):
    subprocess.run([f"{ENVIRONMENT}/bin/python", "-c", "import duckdb, polars, seaborn.objects"], check=True)
    (project.path / ".venv").symlink_to(ENVIRONMENT)
    project.tool("rows", "return [{'id': n, 'n': 10 * n} for n in range(5)]")
    session = project.runner(code_mode=True).session("one")
    session.write_file("teams.csv", b"id,team\n1,a\n2,b\n")

    for code, output, files, figures in CELLS:
        result = call(session, "execute_code", {"code": code})

        assert "error" not in result and output in (None, result["output"]), result
        assert (result.get("files"), str(result.get("content")).count("data:image/png")) == (files, figures), code
    assert project.warnings == []
