"""Runs a program in a confined process. This package knows nothing of tools, schemas or models.

    caller ── Pool ── Worker ══ request and reply pipes ═══════════════════╗
                │        └───── keeper link ───────────────┐               ║
           Supervisor ── Launcher ── exec ── launcher ── fork ── keeper ── fork ── worker
                └── Monitor: output, limits, upkeep

`worker` is the only folder here that runs beside untrusted code. No guard depends on anything in it.
"""
