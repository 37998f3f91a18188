"""Work that is gathered from threads, or shared out among devices, gives each item its own result."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fewshot_jax.threads import Gathered
from tests.helpers import finish, start


def test_calls_that_wait_go_together_and_each_gets_its_own_result_or_the_error():
    batches, first_began = [], threading.Event()

    def inverses(numbers):
        batches.append(numbers)
        first_began.set()
        while len(batches) == 1 and len(inverse._waiting) < 5:
            time.sleep(0.001)
        return [1 / number for number in numbers]

    inverse = Gathered(inverses, size=3)
    with ThreadPoolExecutor(6) as pool:
        first = pool.submit(inverse, 1)
        first_began.wait()
        assert [*pool.map(inverse, [2, 4, 8, 16, 32]), first.result()] == [1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1]
    assert list(map(len, batches)) == [1, 3, 2]
    with pytest.raises(ZeroDivisionError):
        inverse(0)
    assert inverse(5) == 0.2


@pytest.mark.slow
def test_test_episodes_are_shared_out_among_a_hosts_devices(tiny_run):
    one, three = (start("evaluate", tiny_run, "eval.episodes=50", "--json", devices=count) for count in (1, 3))
    assert json.loads(finish(three)[0]) == pytest.approx(json.loads(finish(one)[0]))
