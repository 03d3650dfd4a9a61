"""Stand-ins for the parts of Hermes Agent that tools and plugins use. Each is imported only when one asks for it."""
