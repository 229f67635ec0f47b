"""`recordkit.torch.load` under real DataLoader workers and torch.distributed.

Each test runs a script, as PyTorch forks, and TensorFlow's threads would not survive it.
"""

import json
import os

import pytest
from support import NUMBERED, convert, numbered, python, write

pytestmark = pytest.mark.extended
ROWS = 103
START = """
import json, sys, torch, recordkit
from torch.utils.data import DataLoader

def load(**call):
    return recordkit.torch.load("out", features="n", batch_size=5, shuffle=True, **call)

def epoch(loader):
    batches = [batch.tolist() for batch in loader]
    assert len(batches) == len(loader)
    return [n for batch in batches for n in batch]
"""
WORKERS = """
found = []
for workers, stay in [(0, False), (2, False), (3, True), (25, False)]:
    dataset = load(seed=1)
    loader = DataLoader(dataset, None, num_workers=workers, persistent_workers=stay)
    orders = [epoch(loader), epoch(loader)]
    dataset.set_epoch(0)
    found.append([*orders, epoch(loader)])
print(json.dumps(found))
"""
RANKS = """
def rank(index):
    early = load()
    torch.distributed.init_process_group(
        "gloo", f"file://{sys.argv[1]}", rank=index, world_size=2
    )
    found = [
        epoch(DataLoader(load(drop_remainder=drop), None, num_workers=2))
        for drop in (False, True)
    ]
    try:
        list(early)
    except recordkit.UsageError as error:
        found.append(str(error))
    json.dump(found, open(f"rank{index}.json", "w"))
    torch.distributed.barrier()

if __name__ == "__main__":
    torch.multiprocessing.spawn(rank, nprocs=2)
"""


@pytest.fixture(autouse=True)
def one_shard(own_folder):
    convert(numbered(ROWS), NUMBERED)


def test_workers_share_each_epoch_in_a_new_order():
    done = python("-c", START + WORKERS)
    assert done.returncode == 0, done.stderr
    for first, second, first_again in json.loads(done.stdout):
        assert sorted(first) == sorted(second) == list(range(ROWS))
        assert first == first_again != second


BATCHED_TWICE = """
for workers in (0, 1):
    try:
        next(iter(DataLoader(load(), num_workers=workers)))
    except recordkit.UsageError as error:
        print("batch_size=None" in str(error))
records = recordkit.torch.load("out", features="n", batch_size=None)
print(next(iter(DataLoader(records, batch_size=3))).tolist())
"""


def test_a_loader_batches_single_records_and_refuses_to_batch_batches():
    done = python("-c", START + BATCHED_TWICE)
    assert done.stdout == "True\nTrue\n[0, 1, 2]\n", done.stderr


def test_ranks_get_disjoint_shares_and_equal_steps(tmp_path):
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = python(write("ranks.py", START + RANKS), tmp_path / "store", env=loopback)
    assert done.returncode == 0, done.stderr
    ranks = [json.loads((tmp_path / f"rank{n}.json").read_text()) for n in (0, 1)]
    whole, dropped, refusals = zip(*ranks, strict=True)
    assert sorted(whole[0] + whole[1]) == list(range(ROWS))
    assert (len(dropped[0]), len(dropped[1]), len({*dropped[0], *dropped[1]})) == (
        50,
        50,
        100,
    )
    assert all("before init_process_group" in refusal for refusal in refusals)
