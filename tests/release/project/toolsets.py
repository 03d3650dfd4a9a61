TOOLSETS = {
    "sample": {
        "description": "A tool for every kind of result",
        "tools": ["act", "sleep", "spin", "wait", "hidden", "broken", "hooked"],
    },
}
