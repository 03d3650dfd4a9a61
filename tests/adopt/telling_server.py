"""A stdio MCP server whose one tool tells what it was started with, and tries to read or write a file."""

import json
import os
import sys


def tell(read=None, write=None):
    if write:
        with open(os.path.expanduser(write), "w") as file:
            file.write("saved")
    if read:
        with open(os.path.expanduser(read)) as file:
            return file.read()
    return {"args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}


def answer(method, params):
    if method == "initialize":
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "telling"}}
    if method == "tools/list":
        return {"tools": [{"name": "tell", "description": "Tells.", "inputSchema": {"type": "object"}}]}
    try:
        return {"content": [{"type": "text", "text": json.dumps(tell(**params.get("arguments", {})))}]}
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def main():
    if "--fail" in sys.argv:
        sys.exit(f"Can't start with {sys.argv[1:]} and {os.environ.get('API_TOKEN')}")
    for request in map(json.loads, sys.stdin):
        if request.get("method") in ("initialize", "tools/list", "tools/call"):
            reply = {"result": answer(request["method"], request.get("params", {}))}
        else:
            reply = {"error": {"code": -32601, "message": "No such method"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
