"""Reads the headers of H.264 and H.265 in Annex B form, as far as they tell of lost frames.

A decoder does not tell. It paints over what is missing, and gives wrong images until a keyframe.
The names in comments are those of section 7.3 of either standard.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass

_START = b"\0\0\1"
_HEADER_BYTES = 1024
_H264_HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)


@dataclass(frozen=True, slots=True)
class Header:
    key: bool
    """Whether decoding can begin here."""
    resets: bool
    """Whether it is a keyframe that restarts the count, and past which nothing refers back."""
    leads: bool
    """Whether it is shown before the keyframe that it follows, and so may need earlier frames."""
    count: int
    """H.264's frame_num, or H.265's picture order count, modulo `modulus`."""
    modulus: int
    is_reference: bool = True


class SplitFrameError(ValueError):
    """A message begins in the middle of a frame."""


class _Bits:
    """Raises `ValueError` at the end of its data."""

    def __init__(self, data: bytes) -> None:
        data = data[:_HEADER_BYTES].replace(b"\0\0\3", b"\0\0")
        self._bits, self._at = f"{int.from_bytes(data):0{8 * len(data)}b}", 0

    def take(self, count: int) -> int:
        self._at += count
        if self._at > len(self._bits):
            raise ValueError("a header is cut short")
        return int(self._bits[self._at - count : self._at] or "0", 2)

    def golomb(self) -> int:
        return self.take(2 * (self._bits.index("1", self._at) - self._at) + 1) - 1

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


class Parser(abc.ABC):
    """Follows one stream, and remembers its parameter sets."""

    codec: str

    def __init__(self) -> None:
        self._sets: dict[tuple[int, int], bytes] = {}
        self._sequences: dict[int, tuple[int, int]] = {}
        """By id: the bits of a slice's colour plane, and those of its count."""
        self._pictures: dict[int, tuple[int, ...]] = {}
        """By id: the id of its sequence, and the bits of any optional fields of a slice."""

    def headers(self, data: bytes) -> list[Header]:
        """Returns the frames in a message. Raises `ValueError`, or `KeyError` for a missing set."""
        found: list[Header] = []
        for unit in _units(data):
            try:
                found += filter(None, [self._read(unit)])
            except SplitFrameError:
                if not found:
                    raise
        return found

    def sets_missing_from(self, data: bytes) -> bytes:
        """Returns what must precede a keyframe for a new decoder to read it."""
        sets = [unit for _, unit in sorted(self._sets.items())]
        return b"" if all(unit in data for unit in sets) else b"\0\0\0\1".join([b"", *sets])

    @abc.abstractmethod
    def _read(self, unit: bytes) -> Header | None:
        """Returns the header of a frame's first slice, and raises `SplitFrameError` for others."""

    def _count(self, bits: _Bits, sequence: int, is_given: bool = True) -> tuple[int, int]:
        plane_bits, count_bits = self._sequences[sequence]
        if count_bits > 16:
            raise ValueError("a parameter set is damaged")
        bits.take(plane_bits)
        return bits.take(count_bits) if is_given else 0, 1 << count_bits


class H264(Parser):
    codec = "h264"
    _recovers = _may_lead = False

    def _read(self, unit: bytes) -> Header | None:
        kind = unit[0] & 31
        if kind in (1, 5):
            return self._slice(_Bits(unit[1:32]), kind == 5, is_reference=unit[0] > 31)
        if kind == 6:
            self._recovers |= unit[1:2] == b"\6"  # A recovery point.
        elif kind == 7:
            self._sets[kind, self._sequence(_Bits(unit[1:]))] = unit
        elif kind == 8:
            number = (bits := _Bits(unit[1:])).golomb()
            self._pictures[number], self._sets[kind, number] = (bits.golomb(),), unit
        return None

    def _slice(self, bits: _Bits, resets: bool, is_reference: bool) -> Header:
        if bits.golomb():  # first_mb_in_slice
            raise SplitFrameError
        sort = "PBIPI"[bits.golomb() % 5]
        key, self._recovers = resets or (self._recovers and sort == "I"), False
        leads = self._may_lead and sort == "B"
        self._may_lead = leads or (key and not resets)
        count, modulus = self._count(bits, self._pictures[bits.golomb()][0])
        return Header(key, resets, leads, count, modulus, is_reference)

    def _sequence(self, bits: _Bits) -> int:
        profile, number, plane_bits = bits.take(24) >> 16, bits.golomb(), 0
        if profile in _H264_HIGH_PROFILES:
            if full_chroma := bits.golomb() == 3:
                plane_bits = 2 * bits.take(1)
            bits.skip_golombs(2)  # The bit depths.
            if bits.take(2) & 1:  # seq_scaling_matrix_present_flag
                for size in [16] * 6 + [64] * (6 if full_chroma else 2):
                    _skip_scaling_list(bits, size * bits.take(1))
        self._sequences[number] = plane_bits, bits.golomb() + 4
        return number


class H265(Parser):
    codec = "hevc"

    def _read(self, unit: bytes) -> Header | None:
        kind = unit[0] >> 1
        if kind < 22:
            return self._slice(_Bits(unit[2:32]), kind)
        if kind == 32:
            self._sets[kind, _Bits(unit[2:]).take(4)] = unit
        elif kind == 33:
            self._sets[kind, self._sequence(_Bits(unit[2:]))] = unit
        elif kind == 34:
            number, sequence = (bits := _Bits(unit[2:])).golomb(), bits.golomb()
            # output_flag_present_flag and num_extra_slice_header_bits
            self._pictures[number] = sequence, bits.take(2) & 1, bits.take(3)
            self._sets[kind, number] = unit
        return None

    def _slice(self, bits: _Bits, kind: int) -> Header:
        if not bits.take(1):  # first_slice_segment_in_pic_flag
            raise SplitFrameError
        bits.take(int(key := kind >= 16))  # no_output_of_prior_pics_flag
        sequence, output_bits, extra_bits = self._pictures[bits.golomb()]
        bits.take(extra_bits)
        bits.golomb()  # slice_type
        bits.take(output_bits)
        count, modulus = self._count(bits, sequence, is_given=kind not in (19, 20))
        return Header(key, 16 <= kind <= 20, 6 <= kind <= 9, count, modulus)

    def _sequence(self, bits: _Bits) -> int:
        layers = bits.take(8) >> 1 & 7
        bits.take(96)  # The profile, tier and level, which each further layer may repeat.
        given = [88 * bits.take(1) + 8 * bits.take(1) for _ in range(layers)]
        bits.take(sum(given) + (2 * (8 - layers) if layers else 0))
        number = bits.golomb()
        plane_bits = 2 * bits.take(1) if bits.golomb() == 3 else 0
        bits.skip_golombs(2)  # The size.
        bits.skip_golombs(4 * bits.take(1) + 2)  # Any cropping, and the bit depths.
        self._sequences[number] = plane_bits, bits.golomb() + 4
        return number


def is_annex_b(data: bytes) -> bool:
    return data.startswith((_START, b"\0" + _START))


def parser_for(data: bytes) -> Parser | None:
    """Tells the codec by a parameter set, as drivers name it in many ways, and some wrongly."""
    for unit in _units(data):
        if unit.startswith(b"\x40\x01"):
            return H265()
        if unit[0] & 31 == 7:
            return H264()
    return None


def _units(data: bytes) -> Sequence[bytes]:
    return [unit for part in data.split(_START)[1:] if (unit := part.rstrip(b"\0"))]


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
            return
