"""The standard library's loggers, under `warpyard`."""

import logging
from logging import DEBUG, ERROR, INFO, WARNING

__all__ = ["DEBUG", "ERROR", "INFO", "WARNING", "get_logger", "set_logging_level"]


def get_logger(name: str = "tile_dsl") -> logging.Logger:
    return logging.getLogger(f"warpyard.{name.removeprefix('warpyard.')}")


def set_logging_level(level: int | str) -> None:
    """Shows Warpyard's messages of this level and above on standard error."""
    logger = logging.getLogger("warpyard")
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
