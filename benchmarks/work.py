"""What every contestant runs. It is also copied into the benchmark's project, as a library of its tools."""

import json


def count(args):
    return json.dumps({"words": len(args["text"].split())})


def count_by_keyword(text):
    return count({"text": text})


def echo(args):
    return json.dumps(args)


def burn(args):
    return json.dumps({"sum": sum(range(args["n"]))})
