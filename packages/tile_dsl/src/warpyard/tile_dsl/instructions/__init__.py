"""The instructions, a family to a module. Every module here is imported, so a new family needs only its own file.

A family has functions marked `@instruction` (or a class marked `@namespace`), which check the user's arguments and
`add` an `Instruction`. That class holds the rules for the later stages: `defines`, `proxy` and `also` for its effects,
`follow` and `seed` for register layouts, `shared_cost` for shared ones, `scratch_bytes` and `request` for what it needs
of the block and the launch, and `emit` for code.
"""
