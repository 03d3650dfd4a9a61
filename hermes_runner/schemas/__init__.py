"""Tools' schemas: reading their drafts, and the forms in which they are offered to models."""
