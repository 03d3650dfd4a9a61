"""Tools for testing the conversation and the MCP server. Each is bounded by itself."""

import json

from support import eventually

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

ODD_SCHEMAS = {
    "anything": True,
    "nothing": False,
    "untyped": {"properties": {"a": True, "b": False}, "required": ["a"]},
    "nullable": {"type": ["object", "null"]},
    "only_text": {"type": "string"},
    "referring": {"$ref": "#/$defs/a", "$defs": {"a": {"type": "object"}}},
    "half_a_pair": {"type": "object", "description": "\ud800"},
}


def add_crash(project):
    project.tool("crash", "ctypes.string_at(0)", top="import ctypes")


def add_sleeper(project):
    project.tool("sleeper", "time.sleep(60); return {}", top="import time")


def add_meeting(project):
    """`left` and `right` each give {"met": true} only if the other runs at the same time."""
    for name, other in (("left", "right"), ("right", "left")):
        body = f"""
            open("meeting/{name}", "w").close()
            deadline = time.monotonic() + 30
            while not os.path.exists("meeting/{other}") and time.monotonic() < deadline:
                time.sleep(0.01)
            return {{"name": "{name}", "met": os.path.exists("meeting/{other}")}}
        """
        project.tool(name, body, top="import os, time")
    project.configure('[sandbox.left]\nwrite = ["meeting"]\n[sandbox.right]\nwrite = ["meeting"]')


def add_picture(project, url=f"data:image/png;base64,{PIXEL}"):
    content = [{"type": "text", "text": "A pixel."}, {"type": "image_url", "image_url": {"url": url}}]
    project.tool("picture", f"return {{'_multimodal': True, 'content': {content!r}}}")


def add_odd_schemas(project):
    for name, parameters in ODD_SCHEMAS.items():
        project.tool(name, parameters=parameters)


def busy_worker(project):
    """Waits for one, and returns its pid."""

    def find():
        runners = json.loads(project.hermes("runner", "status", "--json").stdout)["runners"]
        return [worker["pid"] for runner in runners for worker in runner["workers"] if worker["state"] == "busy"]

    return eventually(find, 60)[0]
