#!/bin/sh
# `make demo`: the main job, then broken tools coming back as JSON errors.
set -eu
cd "$(dirname "$0")"

confinement=strict
if hermes runner doctor --json | grep -q '"strict": false'; then
    confinement=best-effort
    echo "warning: this machine can't enforce a sandbox, so the demo runs best-effort. See: hermes runner doctor" >&2
fi

echo "\$ hermes run --toolset text_processing --isolate --call word_count --args '{\"text\": \"the quick brown fox\"}'"
hermes run --project .. --confinement $confinement \
    --toolset text_processing --isolate --call word_count --args '{"text": "the quick brown fox"}'

printf '\nOne runner calls each tool in examples/broken:\n'
printf '{"id": "%s", "name": "%s"}\n' quit quit segfault segfault hang hang hoard hoard snoop snoop hello hello |
    hermes run --project broken --confinement $confinement --toolset broken --isolate --jsonl
