"""The store of waiting entries, against a plain dict."""

from random import Random

import pytest

from streamcp.engine.labels.pending_store import PIECE, PendingStore
from streamcp.engine.state.snapshot import seal, unseal


@pytest.mark.parametrize("seed", range(5))
def test_saved_changes_add_up_to_the_live_entries(seed):
    rng, store, plain, stored = Random(seed), PendingStore("held", int), {}, {}
    for step in range(6000):
        # The store fills and drains in turn, so pieces appear, thin out and go.
        if not plain or rng.random() < (0.9 if step % 2000 < 800 else 0.15):
            plain[str(step)] = step
            store.add(str(step), step)
        else:
            id = rng.choice(list(plain))
            store.remove(id, *store.find(id))
            del plain[id]
        if rng.random() < 0.02:
            stored |= {name: seal(part) for name, part in store.parts(changed_only=True).items()}
            stored = {name: part for name, part in stored.items() if unseal(name, part) is not None}
            store.mark_saved()
            copy = PendingStore("held", int)
            copy.load({name: unseal(name, part) for name, part in stored.items()})
            entries = list(map(copy.read, copy))
            assert (entries, copy.size) == (list(plain.items()), len(plain))
            store = rng.choice([store, copy])


def test_taking_one_entry_out_rewrites_no_other():
    store = PendingStore("held", int)
    for id in range(10 * PIECE):
        store.add(str(id), id)
    store.seal()
    store.mark_saved()
    store.remove("300", *store.find("300"))
    assert set(store.parts(changed_only=True)) == {"held", "held/1/marks"}
