"""Damage to a batch in a broker's own files. The broker checks what it is sent, and serves what it has."""

import struct

import crc32c

# Where these start in a batch. The checksum covers everything from the attributes on.
_LENGTH, _CRC, _ATTRIBUTES = 8, 17, 21


def flip_a_bit(batch):
    """In the last value, so that only the checksum tells."""
    batch[-3] ^= 1


def spoil_the_compression(batch):
    _name_codec(batch, 3)  # lz4, of records that are plain


def use_an_unknown_codec(batch):
    _name_codec(batch, 7)


def spoil_a_header_name(batch):
    """Of a last header that has an empty value. It is then not UTF-8."""
    batch[-2] = 0xFF
    _seal(batch)


def _name_codec(batch, codec):
    batch[_ATTRIBUTES + 1] |= codec
    _seal(batch)


def _seal(batch):
    struct.pack_into(">I", batch, _CRC, crc32c.crc32c(batch[_ATTRIBUTES:]))


def damage(broker, partition, offset, change=flip_a_bit):
    """Change the batch that starts at this offset. Return a function that mends it."""
    (segment,) = (broker.folder / "data" / f"{partition.topic}-{partition.number}").glob("*.log")
    data, start = segment.read_bytes(), 0
    while True:
        base, length = struct.unpack_from(">qi", data, start)
        end = start + _LENGTH + 4 + length
        if base == offset:
            break
        start = end

    def write(batch):
        with segment.open("r+b") as file:
            file.seek(start)
            file.write(batch)

    change(batch := bytearray(data[start:end]))
    write(batch)
    return lambda: write(data[start:end])
