"""Reading, bounding and showing text. Nothing here knows of projects or workers."""
