import gc

import pytest

from warpyard.tile_dsl.utils.collector import uncollected


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_waits_for_the_last_holder_and_is_left_as_it_was(enabled, request):
    """They leave in the order in which they came, as a thread that compiles and one that captures may."""
    request.addfinalizer(gc.enable)
    (gc.enable if enabled else gc.disable)()
    first = uncollected()
    first.__enter__()
    with uncollected():
        first.__exit__(None, None, None)
        assert not gc.isenabled()
    assert gc.isenabled() == enabled
