"""Card number normalisation, hashing and rate limiting, shared by doors and the centre.

A number that names a format, or is FACILITY:NUMBER, is one card. A plain number names no format,
so it matches a card of any format that has that value. Doors of 0.2.0 send plain numbers.
"""

import hmac
import re
from functools import lru_cache

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from broker.card_formats import (
    AMBIGUOUS_BIT_COUNTS,
    CARD_FORMATS,
    DEFAULT_FORMATS,
    H10301,
    UID_BIT_COUNTS,
    Card,
    build_raw_format,
    decode_frame,
    list_standard_cards,
)
from broker.errors import WireError

MAX_CREDENTIAL_LENGTH = 64
UNKNOWN_CARDS_PER_MINUTE = 5
_WINDOW_SECONDS = 60
_MAX_LEADING_ZERO_BITS = 40
_FIELDS = re.compile(r"(?:([0-9]+) ?[:,/-] ?)?([0-9]+)")
_HEX = re.compile(r"(0x)?[0-9a-f]+|[0-9a-f]{2}([ :-][0-9a-f]{2}){3,}")
_NAMED = re.compile(rf"({'|'.join(CARD_FORMATS)}|uid|uid-reversed|raw[1-9][0-9]{{0,2}}) ?: ?(.*)")
_SYNTAX_ERROR = (
    "a card's number looks like 12:34567, h10304:12:345678, uid:04A22B1C or 1234567;"
    f" the formats are {', '.join(CARD_FORMATS)}, uid and uid-reversed"
)


def normalise_card_number(text: str) -> str:
    """Return the canonical spelling of the card number `text`. Raises WireError if invalid."""
    normalised = " ".join(text.lower().split())
    number = ""
    if len(normalised) <= MAX_CREDENTIAL_LENGTH:
        if named := _NAMED.fullmatch(normalised):
            number = _parse_named_card(named[1], named[2]).number
        elif fields := _FIELDS.fullmatch(normalised):
            number = ":".join(str(int(field)) for field in fields.groups() if field)
        elif _HEX.fullmatch(normalised):
            number = str(int(_parse_hex_digits(normalised), 16))
    if not 0 < len(number) <= MAX_CREDENTIAL_LENGTH:
        raise WireError(_SYNTAX_ERROR)
    return number


def has_format_name(text: str) -> bool:
    return _NAMED.fullmatch(text) is not None


def parse_card(number: str) -> Card | None:
    """Return the card that the canonical `number` is, or None for a plain number.

    Raises WireError for a FACILITY:NUMBER that names no format and overflows 26 bits.
    """
    if named := _NAMED.fullmatch(number):
        return _parse_named_card(named[1], named[2])
    facility, serial = parse_fields(number)
    try:
        return None if facility is None else H10301.build_card(facility, serial)
    except WireError as error:
        raise WireError(f"{error}; name the card's format, as in h10304:12:345678") from error


def parse_fields(text: str) -> tuple[int | None, int]:
    """Return the facility code, if `text` has one, and the serial number."""
    if not (fields := _FIELDS.fullmatch(text)):
        raise WireError(_SYNTAX_ERROR)
    return int(fields[1]) if fields[1] else None, int(fields[2])


def normalise_panel_number(text: str) -> str:
    """Return the fields of the card `text`. Raises WireError if it names a Wiegand format.

    The door file sets the format, and the same fields in another one are someone else's card.
    """
    number = normalise_card_number(text)
    card = parse_card(number) if has_format_name(number) else None
    if card and card.format.name in CARD_FORMATS:
        raise WireError(
            "a panel number names no format, since each door's [panel] sets it; write only its"
            f" digits if those doors have format = {card.format.name!r}"
        )
    return normalise_card_number(card.fields) if card else number


def list_spellings(text: str) -> list[str]:
    """Return the numbers under which the card `text` may be stored, its canonical one first."""
    number = normalise_card_number(text)
    try:
        card = parse_card(number)
    except WireError:
        return [number]  # 0.2.0 stored any FACILITY:NUMBER
    if card is None:
        return [number, *(match.number for match in _list_cards_by_value(int(number)))]
    same_frame = (match.number for match in list_standard_cards(card.frame, card.format.bit_count))
    return list(dict.fromkeys([number, *same_frame, str(card.value)]))


def list_raw_spellings(number: str) -> list[str]:
    """Return the raw cards that have the value of the canonical `number`, if that is plain.

    There is one for each length, too many to look up at each read. They are for finding a holder.
    """
    if not number.isdecimal():
        return []
    value = int(number)
    bit_counts = range(value.bit_length(), value.bit_length() + _MAX_LEADING_ZERO_BITS + 1)
    return [f"raw{bit_count}:{value:x}" for bit_count in bit_counts]


def compute_site_digest(card_key: bytes, spelling: str) -> bytes:
    state = _create_keyed_hmac(card_key).copy()
    state.update(spelling.encode())
    return state.finalize()


@lru_cache(maxsize=1)
def _create_keyed_hmac(card_key: bytes) -> HMAC:
    """Setting the key takes three quarters of the time of a short message's digest."""
    return HMAC(card_key, SHA256())


def list_site_digests(card_key: bytes, text: str) -> list[bytes]:
    """Return the digest of each spelling of `text`. That of an invalid `text` matches no card."""
    try:
        spellings = list_spellings(text)
    except WireError:
        spellings = [f"not a card: {text}"]
    return [compute_site_digest(card_key, spelling) for spelling in spellings]


def _list_cards_by_value(value: int) -> list[Card]:
    cards = [
        card_format.build_card(*card_format.split_payload(value))
        for bit_count, card_format in DEFAULT_FORMATS.items()
        if value.bit_length() <= bit_count - 2
    ]
    for bit_count in AMBIGUOUS_BIT_COUNTS:
        cards += list_standard_cards(value, bit_count)
    uid_formats = (build_raw_format(bits) for bits in UID_BIT_COUNTS if value.bit_length() <= bits)
    return [*cards, *(uid_format.build_card(None, value) for uid_format in uid_formats)]


def _parse_named_card(name: str, text: str) -> Card:
    if name in CARD_FORMATS:
        return CARD_FORMATS[name].build_card(*parse_fields(text))
    digits = _parse_hex_digits(text)
    if name.startswith("raw"):
        bit_count = int(name.removeprefix("raw"))
        return decode_frame(int(digits, 16), bit_count)
    if len(digits) * 4 not in UID_BIT_COUNTS:
        raise WireError(f"a UID has 8 or 14 hex digits, not {len(digits)}")
    uid = int.from_bytes(bytes.fromhex(digits), "big" if name == "uid" else "little")
    return decode_frame(uid, len(digits) * 4)


def _parse_hex_digits(text: str) -> str:
    if not _HEX.fullmatch(text):
        raise WireError(_SYNTAX_ERROR)
    return re.sub(r"^0x|[ :-]", "", text)


def compute_door_digest(sealing_key: bytes, site_digest: bytes) -> bytes:
    """Derive one door's card digest, which matches none in the database or at another door."""
    return hmac.digest(sealing_key, b"card\0" + site_digest, "sha256")[:16]


class UnknownCardLimiter:
    """A sliding-window limit on the distinct unknown cards read at one door."""

    def __init__(self) -> None:
        self._read_times: dict[bytes, float] = {}

    def is_limit_reached(self, now: float) -> bool:
        self._read_times = {
            card: read_at
            for card, read_at in self._read_times.items()
            if now - read_at < _WINDOW_SECONDS
        }
        return len(self._read_times) >= UNKNOWN_CARDS_PER_MINUTE

    def record_read(self, digest: bytes, now: float) -> None:
        self._read_times[digest] = now
