"""Run a function in a confined process. This package knows nothing of tools, schemas or models.

    caller ── Pool ── Worker ══ request and reply pipes ══════════════════╗
                │        └───── control socket ───────────┐               ║
              Fleet ── Launcher ── exec ── launcher ── fork ── keeper ── fork ── worker
                └── Monitor: output, limits, upkeep

The modules here run in the calling program. Those in `child` run on the far side.
"""
