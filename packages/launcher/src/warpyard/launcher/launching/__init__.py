"""From a kernel's arguments to a launch: binding, choosing a variant, planning, and repeating it cheaply."""
