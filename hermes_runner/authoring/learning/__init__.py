"""Finds a tool's grants: runs a call under watch, sets probes aside, proposes grants, and writes those accepted."""
