"""Entries that wait, found by id and kept in order of arrival.

They are stored in pieces. Taking an entry out rewrites only its piece's marks, so the cost of a snapshot
follows what has changed and not how many are waiting. In a long store, full blocks are compressed.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

PIECE, BLOCK = 256, 32
COMPRESS_FROM = 2048

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[str, msgspec.Raw]).decode
Block = dict[int, bytes] | bytes


def _entries(block: Block) -> dict[int, bytes]:
    return msgspec.msgpack.decode(zlib.decompress(block)) if isinstance(block, bytes) else block


class Piece:
    __slots__ = ("blocks", "live", "notes")

    def __init__(self, blocks: dict[int, Block], live: int, notes: dict[int, Any]) -> None:
        self.blocks = blocks
        self.live = live  # a bit for each entry that still waits
        self.notes = notes

    def has_live(self, block: int) -> bool:
        return bool(self.live >> block * BLOCK & (1 << BLOCK) - 1)


class PendingStore:
    def __init__(self, name: str) -> None:
        self._name = name
        self._numbers: dict[str, int | list[int]] = {}
        self._pieces: dict[int, Piece] = {}
        self._rewrite: set[int] = set()
        self._remark: set[int] = set()
        self._saved: set[int] = set()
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

    def ids(self) -> list[str]:
        return list(self._numbers)

    def add(self, id: str, entry: Any) -> int:
        number = self.next
        index, offset = divmod(number, PIECE)
        piece = self._pieces.get(index) or self._pieces.setdefault(index, Piece({}, 0, {}))
        block = _entries(piece.blocks.setdefault(offset // BLOCK, {}))
        block[offset] = _encode((id, entry))
        if (offset + 1) % BLOCK == 0 and self.size >= COMPRESS_FROM:
            piece.blocks[offset // BLOCK] = zlib.compress(_encode(block), 1)
        piece.live |= 1 << offset
        self._index(id, number)
        self._rewrite.add(index)
        self.next += 1
        self.size += 1
        return number

    def find(self, id: str) -> list[int]:
        numbers = self._numbers.get(id, [])
        return [numbers] if isinstance(numbers, int) else numbers.copy()

    def holds(self, number: int) -> bool:
        piece = self._pieces.get(number // PIECE)
        return piece is not None and bool(piece.live >> number % PIECE & 1)

    def read(self, number: int) -> tuple[str, msgspec.Raw]:
        """The id, and the entry as MessagePack."""
        index, offset = divmod(number, PIECE)
        blocks = self._pieces[index].blocks
        block = blocks[offset // BLOCK]
        if isinstance(block, bytes):
            block = _entries(block)
            if index == next(iter(self._pieces)):  # the oldest are read again and again
                blocks[offset // BLOCK] = block
        return _decode(block[offset])

    def note(self, number: int) -> Any:
        return self._pieces[number // PIECE].notes.get(number % PIECE)

    def set_note(self, number: int, note: Any) -> None:
        self._pieces[number // PIECE].notes[number % PIECE] = note
        self._remark.add(number // PIECE)

    def remove(self, id: str, number: int) -> None:
        index, offset = divmod(number, PIECE)
        piece, numbers = self._pieces[index], self._numbers[id]
        if isinstance(numbers, int) or len(numbers) == 1:
            del self._numbers[id]
        else:
            numbers.remove(number)
        self.size -= 1
        piece.live ^= 1 << offset
        piece.notes.pop(offset, None)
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

    def parts(self, changed_only: bool) -> dict[str, Any]:
        """Plain data by part name. None stands for a part that is gone."""
        parts: dict[str, Any] = {self._name: self.next}
        for index in sorted(self._rewrite | self._remark if changed_only else self._pieces):
            name, piece = f"{self._name}/{index}", self._pieces.get(index)
            if piece is None or index in self._rewrite or not changed_only:
                parts[name] = piece and piece.blocks
            parts[f"{name}/marks"] = piece and [piece.live.to_bytes(PIECE // 8), piece.notes]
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
            piece = self._pieces[index] = Piece({}, int.from_bytes(live), notes)
            for at, block in sorted(parts.pop(f"{self._name}/{index}").items()):
                if piece.has_live(at):
                    piece.blocks[at] = block
                    for offset, entry in _entries(block).items():
                        if piece.live >> offset & 1:
                            self._index(_decode(entry)[0], index * PIECE + offset)
            self.size += piece.live.bit_count()
            self._saved.add(index)

    def _index(self, id: str, number: int) -> None:
        earlier = self._numbers.setdefault(id, number)
        if isinstance(earlier, list):
            earlier.append(number)
        elif earlier != number:
            self._numbers[id] = [earlier, number]
