import pytest

from hightide.planning.workloads import decide


@pytest.mark.parametrize(
    ("state", "facts", "action"),
    [
        ("running", "attended evict new_window new_nodes", "none"),
        ("running", "edited attended", "refuse"),
        ("running", "edited attended evict", "replace"),
        ("running", "edited evict new_window", "none"),
        ("pending", "attended", "none"),
        ("pending", "edited", "none"),
        ("pending", "edited attended", "replace"),
        ("pending", "edited new_window", "replace"),
        ("pending", "new_nodes", "replace"),
        ("failed", "", "none"),
        ("failed", "attended", "replace"),
        ("failed", "new_nodes", "replace"),
        ("failed", "new_window", "replace"),
        ("complete", "attended new_nodes", "none"),
        ("complete", "edited attended", "replace"),
        ("complete", "new_window", "replace"),
    ],
)
def test_what_becomes_of_a_job_that_exists(state, facts, action):
    assert decide(state, **dict.fromkeys(facts.split(), True)) == action
