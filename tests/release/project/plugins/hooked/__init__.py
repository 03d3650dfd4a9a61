"""A plugin that asks for a hook, which the log has as a notice."""


def register(ctx):
    ctx.register_hook("on_session_start", print)
    schema = {"name": "hooked", "description": "Does nothing."}
    ctx.register_tool(name="hooked", toolset="sample", schema=schema, handler=lambda args: {})
