"""The details of an access decision, which the door relays to the event log but cannot decrypt.

Given exact scores for chosen vectors, a stolen door could solve for a template.
"""

from typing import Self

from broker.messages import AccessResponse, MsgpackModel
from cloud_matcher.keys import KeyLabel, SiteKeys

_MAX_RULE_BYTES = 400


class DecisionDetails(MsgpackModel):
    rule: str | None = None
    factors: str | None = None
    leaving: bool | None = None
    """Whether the request came from the door's exit side."""

    duress: bool = False
    """Always packed, so that the ciphertext's length does not reveal it."""

    feature_space: str | None = None
    person: str | None = None
    score: float | None = None
    threshold: float | None = None
    waived_reason: str | None = None
    is_uncounted: bool | None = None
    """Set if the decision was made without the database, so anti-passback has not counted it."""
    first_entry_at: float | None = None
    """The Unix time of a grant for which an unlock schedule was waiting, by the centre's clock.

    Also set under duress, so that the ciphertext's length does not reveal that.
    """

    def encrypt(self, keys: SiteKeys) -> bytes:
        # Truncated, so that the details fit in an event whatever the length of the names.
        rule = self.rule and self.rule.encode()[:_MAX_RULE_BYTES].decode(errors="ignore")
        details = self if rule == self.rule else self.model_copy(update={"rule": rule})
        return keys.encrypt(details.pack(), KeyLabel.DECISION_DETAILS)

    @classmethod
    def from_response(cls, response: AccessResponse, keys: SiteKeys) -> Self:
        return cls.unpack(keys.decrypt(response.encrypted_details, KeyLabel.DECISION_DETAILS))
