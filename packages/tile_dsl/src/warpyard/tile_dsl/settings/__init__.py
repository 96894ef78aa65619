"""Choices that hold for the whole process: options, the target, and logging."""
