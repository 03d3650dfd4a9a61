"""One module for each kind of tool source. Its `load(setup, remark)` puts the source's tools in the registry."""
