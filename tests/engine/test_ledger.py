"""The store of waiting entries, against a plain dict."""

from random import Random

import msgspec
import pytest

from streamcp.engine.labels.pending_store import PIECE, PendingStore
from streamcp.engine.state.snapshot import seal, unseal


@pytest.mark.parametrize("seed", range(5))
def test_saved_changes_add_up_to_the_live_entries(seed):
    rng, ledger, plain, stored = Random(seed), PendingStore("held"), {}, {}
    for step in range(6000):
        # The ledger fills and drains in turn, so pieces appear, thin out and go.
        if not plain or rng.random() < (0.9 if step % 2000 < 800 else 0.15):
            plain[str(step)] = step
            ledger.add(str(step), step)
        else:
            id = rng.choice(list(plain))
            ledger.remove(id, *ledger.find(id))
            del plain[id]
        if rng.random() < 0.02:
            stored |= {name: seal(part) for name, part in ledger.parts(changed_only=True).items()}
            stored = {name: part for name, part in stored.items() if unseal(name, part) is not None}
            ledger.mark_saved()
            copy = PendingStore("held")
            copy.load({name: unseal(name, part) for name, part in stored.items()})
            entries = [(id, msgspec.msgpack.decode(entry)) for id, entry in map(copy.read, copy)]
            assert (entries, copy.size) == (list(plain.items()), len(plain))
            ledger = rng.choice([ledger, copy])


def test_taking_one_entry_out_rewrites_no_other():
    ledger = PendingStore("held")
    for id in range(10 * PIECE):
        ledger.add(str(id), id)
    ledger.mark_saved()
    ledger.remove("300", *ledger.find("300"))
    assert set(ledger.parts(changed_only=True)) == {"held", "held/1/marks"}
