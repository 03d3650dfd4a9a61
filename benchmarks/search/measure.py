"""How often `search_tools` finds the right one of published servers' tools, and what code mode's definitions cost.

`measure.py FOLDER` installs the servers there, and then starts them where there is no network.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tomllib
from pathlib import Path

from hermes_runner import Runner

HERE = Path(__file__).resolve().parent
COUNT_TOKENS = """
const encoding = require("js-tiktoken").getEncoding("o200k_base");
const texts = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(texts.map(text => encoding.encode(text).length)));
"""


def install(folder):
    (folder / "servers").mkdir(parents=True, exist_ok=True)
    shutil.copy(HERE / "hermes.toml", folder / "servers")
    subprocess.run([sys.executable, "-m", "hermes_runner", "tools", "sync"], cwd=folder / "servers", check=True)
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, "js-tiktoken@1.0.21"], check=True)


def tokens(folder, texts):
    command = ["node", "--eval", COUNT_TOKENS]
    return json.loads(subprocess.check_output(command, cwd=folder, input=json.dumps(texts).encode()))


def labelled_queries():
    lines = [line for line in (HERE / "queries.txt").read_text().splitlines() if line and line[0] != "#"]
    return [(query, set(names.replace("-", "_").split())) for query, names in (line.split(": ") for line in lines)]


def measure(folder):
    servers, queries = list(tomllib.loads((HERE / "hermes.toml").read_text())["sandbox"]), labelled_queries()
    with Runner(folder / "servers", servers) as runner:
        whole = runner.definitions()
    missing = set().union(*(right for _, right in queries)) - {
        each["function"]["name"].replace("-", "_") for each in whole
    }
    assert not missing, f"No server lists {missing}"
    with Runner(folder / "servers", servers, code_mode=True) as runner:
        offered = runner.definitions()
        answers = [runner.call("search_tools", {"query": query}) for query, _ in queries]

    places = []
    for (_, right), answer in zip(queries, answers, strict=True):
        found = [each["signature"].partition("(")[0] for each in json.loads(answer)["tools"]]
        places.append(next((place for place, name in enumerate(found, 1) if name in right), sys.maxsize))
    print("| Queries | First | In the first five | In the answer |\n|---|---|---|---|")
    for half, own in (("for tuning", places[::2]), ("held out", places[1::2])):
        shares = [f"{sum(place <= last for place in own) / len(own):.0%}" for last in (1, 5, sys.maxsize - 1)]
        print(f"| {len(own)} {half} | {' | '.join(shares)} |")
    as_tools, as_code, *searches = tokens(folder, [json.dumps(whole), json.dumps(offered), *answers])
    print(f"\n{len(whole)} tools of {len(servers)} servers: {as_tools:,} tokens, and {as_code:,} in code mode.")
    print(f"A search's answer: a median of {statistics.median(searches):,.0f} tokens, and at most {max(searches):,}.")


def main(folder, stage="install"):
    folder = Path(folder).resolve()
    os.environ["HERMES_RUNNER_HOME"] = str(folder / "state")
    if stage == "measure":
        return measure(folder)
    install(folder)
    return subprocess.call([HERE.parents[1] / "tests/cluster/offline", sys.executable, __file__, folder, "measure"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
