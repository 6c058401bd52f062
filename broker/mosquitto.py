"""Mosquitto's configuration file and access control list (ACL)."""

from collections.abc import Iterable

from broker.envelope import MAX_PACKET_BYTES
from broker.topics import (
    AMONG_MATCHERS,
    ANY_DOOR,
    FROM_DOOR,
    MATCHERS,
    MAX_MATCHERS,
    TO_DOOR,
    MessageType,
    build_matcher_username,
    build_topic,
)

AUTHORITY_FILE = "authority.crt"
CERTIFICATE_FILE = "broker.crt"
KEY_FILE = "broker.key"
ACL_FILE = "acl"


def build_config(port: int, address: str) -> str:
    """Return mosquitto.conf for a broker whose working directory has the four files above."""
    return f"""\
listener {port} {address}
cafile {AUTHORITY_FILE}
certfile {CERTIFICATE_FILE}
keyfile {KEY_FILE}
tls_version tlsv1.3
require_certificate true
use_identity_as_username true
# Otherwise one door could push another off the broker by taking its client id.
use_username_as_clientid true
allow_anonymous false
acl_file {ACL_FILE}

persistence false
retain_available false
max_packet_size {MAX_PACKET_BYTES}
set_tcp_nodelay true
"""


def build_acl(site: str, doors: Iterable[str]) -> str:
    """Return an ACL that names each of `doors`, so that a reload blocks an omitted door at once."""

    def format_rules(access: str, door: str, message_types: Iterable[MessageType]) -> str:
        return "".join(
            f"topic {access} {build_topic(site, door, message_type)}\n"
            for message_type in message_types
        )

    matcher_rules = (
        format_rules("read", ANY_DOOR, FROM_DOOR)
        + format_rules("write", ANY_DOOR, TO_DOOR)
        + format_rules("readwrite", MATCHERS, AMONG_MATCHERS)
    )
    rules_by_user = {
        build_matcher_username(site, slot): matcher_rules for slot in range(MAX_MATCHERS)
    }
    for door in sorted(doors):
        rules_by_user[door] = format_rules("read", door, TO_DOOR) + format_rules(
            "write", door, FROM_DOOR
        )
    return "\n".join(f"user {user}\n{rules}" for user, rules in rules_by_user.items())
