"""The built-in tools. In a worker, this package also spans the project's own tools folders."""
