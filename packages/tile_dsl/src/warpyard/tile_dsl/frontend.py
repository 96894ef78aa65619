"""What the `warpyard` command needs to know of this frontend. Scripts are found by running their Python file."""

from warpyard.launcher.frontends import Frontend

from .surface.script import Script

FRONTEND = Frontend("tile_dsl", bases=(Script,))
