"""Importing this loads the kernels that a build and a search use."""

import tempfile

from tests.store.world import World

with tempfile.TemporaryDirectory() as folder:
    world = World(folder).fill(1)
    world.check(world.build())
