"""Tools made from typed functions: `@tool`, and the functions that `import` names."""
