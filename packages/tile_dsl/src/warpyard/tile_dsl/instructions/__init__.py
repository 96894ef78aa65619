"""The instructions, a family to a module. Every module here is imported, so a new family needs only its own file.

A family has functions marked `@instruction` (or a class marked `@namespace`), which check the user's arguments and
`add` an `Instruction`. That class holds the rules for the later stages: `follow` and `seed` for register layouts,
`shared_cost` for shared ones, and `emit` for code.
"""
