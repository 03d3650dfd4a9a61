"""A conversation with a model behind an OpenAI-compatible endpoint, whose tool calls go to a `Runner`."""
