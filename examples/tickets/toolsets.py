TOOLSETS = {
    "tickets": {
        "description": "Find, read and open support tickets",
        "tools": ["ticket_search", "ticket_get", "ticket_create"],
    },
}
