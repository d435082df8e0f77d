"""Entries that wait, found by id and kept in order of arrival.

They are stored in pieces. Taking an entry out rewrites only its piece's marks, so the cost of a snapshot
follows what has changed and not how many are waiting. In a long store, full blocks are compressed.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

PIECE, BLOCK = 256, 32
COMPRESS_FROM = 2048

_encode = msgspec.msgpack.Encoder().encode
Entry = TypeVar("Entry")
Block = dict[int, bytes] | bytes


@functools.cache
def _decoder(entry_type: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(tuple[str, entry_type]).decode


def _entries(block: Block) -> dict[int, bytes]:
    return msgspec.msgpack.decode(zlib.decompress(block)) if isinstance(block, bytes) else block


class Piece:
    __slots__ = ("blocks", "live")

    def __init__(self, blocks: dict[int, Block], live: int) -> None:
        self.blocks = blocks
        self.live = live  # a bit for each entry that still waits

    def has_live(self, block: int) -> bool:
        return bool(self.live >> block * BLOCK & (1 << BLOCK) - 1)


class PendingStore(Generic[Entry]):
    """An entry stays as it was given, in `fresh`, until `seal`. Many are gone by then, and are never encoded."""

    __slots__ = (
        "_decode",
        "_name",
        "_notes",
        "_numbers",
        "_pieces",
        "_remark",
        "_rewrite",
        "_saved",
        "fresh",
        "next",
        "size",
    )

    def __init__(self, name: str, entry_type: Any) -> None:
        self._name, self._decode = name, _decoder(entry_type)
        self._numbers: dict[str, int | list[int]] = {}
        self._pieces: dict[int, Piece] = {}
        self._notes: dict[int, Any] = {}
        self._rewrite: set[int] = set()
        self._remark: set[int] = set()
        self._saved: set[int] = set()
        self.fresh: dict[int, tuple[str, Entry]] = {}
        self.next = 0
        self.size = 0

    def __contains__(self, id: str) -> bool:
        return id in self._numbers

    def __iter__(self) -> Iterator[int]:
        """The entries' numbers, oldest first."""
        for index, piece in self._pieces.items():
            live = piece.live
            while live:
                yield index * PIECE + (live & -live).bit_length() - 1
                live &= live - 1
        yield from self.fresh

    def ids(self) -> list[str]:
        return list(self._numbers)

    def add(self, id: str, entry: Entry) -> int:
        number = self.next
        self.fresh[number] = id, entry
        if self._numbers.setdefault(id, number) != number:
            self._index(id, number)
        self.next += 1
        self.size += 1
        return number

    def seal(self) -> None:
        for number, entry in self.fresh.items():
            index, offset = divmod(number, PIECE)
            piece = self._pieces.get(index) or self._pieces.setdefault(index, Piece({}, 0))
            block = piece.blocks[offset // BLOCK] = _entries(piece.blocks.get(offset // BLOCK, {}))
            block[offset] = _encode(entry)
            if (offset + 1) % BLOCK == 0 and self.size >= COMPRESS_FROM:
                piece.blocks[offset // BLOCK] = zlib.compress(_encode(block), 1)
            piece.live |= 1 << offset
            self._rewrite.add(index)
        self.fresh = {}

    def find(self, id: str) -> list[int]:
        numbers = self._numbers.get(id, [])
        return [numbers] if isinstance(numbers, int) else numbers.copy()

    def holds(self, number: int) -> bool:
        piece = self._pieces.get(number // PIECE)
        return number in self.fresh or (piece is not None and bool(piece.live >> number % PIECE & 1))

    def read(self, number: int) -> tuple[str, Entry]:
        if entry := self.fresh.get(number):
            return entry
        index, offset = divmod(number, PIECE)
        blocks = self._pieces[index].blocks
        block = blocks[offset // BLOCK]
        if isinstance(block, bytes):
            block = _entries(block)
            if index == next(iter(self._pieces)):  # the oldest are read again and again
                blocks[offset // BLOCK] = block
        found: tuple[str, Entry] = self._decode(block[offset])
        return found

    def note(self, number: int) -> Any:
        return self._notes.get(number)

    @property
    def has_notes(self) -> bool:
        return bool(self._notes)

    def rewrite(self, change: Callable[[str, Entry], Entry]) -> None:
        self.seal()
        for index, piece in self._pieces.items():
            for at, block in piece.blocks.items():
                stored = (
                    (offset, self._decode(entry))
                    for offset, entry in _entries(block).items()
                    if piece.live >> offset & 1
                )
                changed = {offset: _encode((id, change(id, entry))) for offset, (id, entry) in stored}
                piece.blocks[at] = zlib.compress(_encode(changed), 1) if isinstance(block, bytes) else changed
            self._rewrite.add(index)

    def without_notes(self, numbers: list[int]) -> list[int]:
        return [number for number in numbers if number not in self._notes] if self._notes else numbers

    def set_note(self, number: int, note: Any) -> None:
        self._notes[number] = note
        if number not in self.fresh:
            self._remark.add(number // PIECE)

    def remove(self, id: str, number: int) -> None:
        numbers = self._numbers[id]
        if isinstance(numbers, int) or len(numbers) == 1:
            del self._numbers[id]
        else:
            numbers.remove(number)
        self.size -= 1
        if self._notes:
            self._notes.pop(number, None)
        if not self.fresh.pop(number, None):
            self._unseal(number)

    def _unseal(self, number: int) -> None:
        index, offset = divmod(number, PIECE)
        piece = self._pieces[index]
        piece.live ^= 1 << offset
        self._remark.add(index)
        if not piece.live:
            del self._pieces[index]
            if index not in self._saved:
                self._rewrite.discard(index)
                self._remark.discard(index)
        elif not piece.has_live(offset // BLOCK):
            del piece.blocks[offset // BLOCK]
        elif not isinstance(block := piece.blocks[offset // BLOCK], bytes):
            del block[offset]

    def _notes_in(self, index: int) -> dict[int, Any]:
        numbers = range(index * PIECE, (index + 1) * PIECE) if self._notes else ()
        return {number % PIECE: self._notes[number] for number in numbers if number in self._notes}

    def parts(self, changed_only: bool) -> dict[str, Any]:
        """Plain data by part name. None stands for a part that is gone."""
        self.seal()
        parts: dict[str, Any] = {self._name: self.next}
        for index in sorted(self._rewrite | self._remark if changed_only else self._pieces):
            name, piece = f"{self._name}/{index}", self._pieces.get(index)
            if piece is None or index in self._rewrite or not changed_only:
                parts[name] = piece and piece.blocks
            parts[f"{name}/marks"] = piece and [piece.live.to_bytes(PIECE // 8), self._notes_in(index)]
        return parts

    def mark_saved(self) -> None:
        for index in self._rewrite | self._remark:
            (self._saved.add if index in self._pieces else self._saved.discard)(index)
        self._rewrite.clear()
        self._remark.clear()

    def load(self, parts: dict[str, Any]) -> None:
        """Take this store's parts out of `parts`."""
        self.next = parts.pop(self._name, 0)
        names = [name.split("/") for name in parts if name.startswith(f"{self._name}/")]
        for index in sorted({int(name[1]) for name in names}):
            live, notes = parts.pop(f"{self._name}/{index}/marks")
            piece = self._pieces[index] = Piece({}, int.from_bytes(live))
            self._notes.update((index * PIECE + offset, note) for offset, note in notes.items())
            for at, block in sorted(parts.pop(f"{self._name}/{index}").items()):
                if piece.has_live(at):
                    piece.blocks[at] = block
                    for offset, entry in _entries(block).items():
                        if piece.live >> offset & 1:
                            self._index(_decoder(msgspec.Raw)(entry)[0], index * PIECE + offset)
            self.size += piece.live.bit_count()
            self._saved.add(index)

    def _index(self, id: str, number: int) -> None:
        earlier = self._numbers.setdefault(id, number)
        if isinstance(earlier, list):
            earlier.append(number)
        elif earlier != number:
            self._numbers[id] = [earlier, number]
