"""The tools that the conformance suite expects of a server."""

import time

from tools.schemas import CONTACT, IN_A_HEADER

from hermes_runner import File, progress
from tools.registry import registry

PNG = File(b"\x89PNG\r\n\x1a\n", name="picture.png", mime_type="image/png")
WAV = File(b"RIFF\0\0\0\0WAVE", name="sound.wav", mime_type="audio/wav")
TEXT = File(b"A file's text.", name="note.txt", mime_type="text/plain")


def fail(args):
    raise RuntimeError("This tool always fails.")


def report(args):
    for done in (0, 50, 100):
        progress("Working", done=done, total=100)
        time.sleep(0.2)  # reports that come faster are merged
    return "Done."


def add(name, handler, parameters=None):
    schema = {"name": name, "description": "For the conformance suite.", "parameters": parameters}
    registry.register(name=name, toolset="test", schema=schema, handler=handler)


add("test_simple_text", lambda args: "Some text.")
add("test_image_content", lambda args: PNG)
add("test_audio_content", lambda args: WAV)
add("test_embedded_resource", lambda args: TEXT)
add("test_multiple_content_types", lambda args: ["Three kinds:", PNG, TEXT])
add("test_error_handling", fail)
add("test_tool_with_progress", report)
add("test_reconnection", lambda args: "Done.")
add("test_custom_headers", lambda args: args, IN_A_HEADER)
add("json_schema_2020_12_tool", lambda args: args, CONTACT)
