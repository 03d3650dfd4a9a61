TOOLSETS = {
    "broken": {
        "description": "Tools that would each end an agent, or worse, if they ran inside it",
        "tools": ["quit", "segfault", "hang", "hoard", "snoop", "hello"],
    },
}
