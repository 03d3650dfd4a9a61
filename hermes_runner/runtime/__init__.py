"""The path of a call: the dispatcher, its back ends, and the loading of the catalog that it serves."""
