import gzip
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from recordkit._tfrecord.frames import compress


@pytest.mark.parametrize("level", [1, 2])
def test_a_member_is_the_same_bytes_whichever_thread_compresses_it(level):
    """Its start recurs. Left alone, ISA-L packs that otherwise on some stacks."""
    start = random.Random(0).randbytes(12)
    data, threads = start + start[2:] + start[1:9] + start[:8] + bytes(20), 500
    all_alive = threading.Barrier(threads)

    def member(_):
        all_alive.wait()
        return compress(data, level)

    with ThreadPoolExecutor(threads) as pool:
        members = set(pool.map(member, range(threads)))
    assert [gzip.decompress(own) for own in members] == [data]


@pytest.mark.parametrize("level", [1, 2, 6])
def test_data_of_any_length_comes_back_from_its_member(level):
    for length in [*range(40), 100_000]:
        data = random.Random(length).randbytes(length)
        assert gzip.decompress(compress(memoryview(data), level)) == data
