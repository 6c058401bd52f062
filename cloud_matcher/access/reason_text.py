"""The description and the suggested remedy for each reason code."""

from broker.reasons import Reason

_TEXTS: dict[str, tuple[str, str]] = {
    Reason.RECOGNISED: ("allowed by the rules", ""),
    Reason.REMOTE_UNLOCK: ("an operator unlocked the door", ""),
    Reason.EXIT_BUTTON: ("the exit button was pressed", ""),
    Reason.FIRE: ("the fire input released the door", ""),
    Reason.NORMAL: ("the door is locked as usual", ""),
    Reason.LOCKDOWN: (
        "the door is locked down",
        "Lift the lockdown when it is safe to. After a restore, see `doorward review`.",
    ),
    Reason.SHADOW: (
        "the door is in shadow mode, and never unlocks",
        "In normal mode it would have opened.",
    ),
    Reason.KEPT_LOCKED: ("an operator keeps the door locked", "Release the door."),
    Reason.KEPT_OPEN: ("an operator keeps the door unlocked", ""),
    Reason.UNLOCKED_BY_SCHEDULE: ("the door is unlocked by its schedule", ""),
    Reason.AWAITING_FIRST_PERSON: ("the door's schedule waits for the first person to enter", ""),
    Reason.UNKNOWN: (
        "not recognised",
        "If they are enrolled, enrol them again with better photos.",
    ),
    Reason.AMBIGUOUS: (
        "too like two enrolled people",
        "Enrol both again with better photos, or give them cards.",
    ),
    Reason.SPOOF: (
        "a photo, not a live face",
        "If it was a live face, check the light at the door.",
    ),
    Reason.NO_CLEAR_FACE: ("no face clear enough to judge", ""),
    Reason.TOO_CLOSE: ("too close to the camera", "They are checked again on stepping back."),
    Reason.TOO_DARK: ("the face was too dark", "Light it from the front."),
    Reason.TOO_BRIGHT: ("the face was too bright", "Shade it, or lower the camera's exposure."),
    Reason.BLURRED: ("the face was blurred", "Wipe and focus the lens, and add light."),
    Reason.TURNED_AWAY: ("the face was turned away from the camera", ""),
    Reason.MOTIONLESS: ("the face did not move: a poster, or frozen video", ""),
    Reason.SCENE_HIDDEN: (
        "something hid the scene around the face, such as a picture",
        "If the scene itself has changed, run `doorward doctor --accept-view` there.",
    ),
    Reason.MONOCHROME: (
        "a face in monochrome video cannot be checked for liveness",
        "Light the door and turn off the camera's night mode, or have them use a card.",
    ),
    Reason.CARD_ENROLMENT: ("the card was read so that it can be issued", ""),
    Reason.UNKNOWN_CARD: ("nobody holds that card", ""),
    Reason.NOT_LISTED: ("not admitted by the door's own list", ""),
    Reason.NO_PANEL_NUMBER: ("they have no number for this door's panel", "Give them one."),
    Reason.LOCK_UNSAFE: ("others could switch the lock's relay", "Run `doorward doctor` there."),
    Reason.EXIT_STUCK: ("the exit button is stuck, so the door may be unlocked", ""),
    Reason.SOUNDER_FAILED: ("the sounder did not switch", "Check its relay."),
    Reason.READER_LOST: ("a reader stopped answering", "Check its power, its wiring and its key."),
    Reason.DISK_FULL: ("the door cannot write to its disk, and lets nobody in", "Free some space."),
    Reason.FACTORS_DISAGREE: ("the face and the card are two people's", ""),
    Reason.WRONG_FACTOR: (
        "they lack what this door asks for",
        "Give them what is missing, or change the door's policy.",
    ),
    Reason.SECOND_FACTOR_NEEDED: ("waiting for a second factor", "They have 15 s to give it."),
    Reason.WRONG_PIN: ("wrong PIN", ""),
    Reason.TOO_MANY_GUESSES: (
        "too many wrong PINs or unknown cards",
        "Cards work again within a minute. Setting a person's PIN unblocks it.",
    ),
    Reason.SUSPENDED: ("suspended", "Resume them if that is no longer meant."),
    Reason.NOT_YET_VALID: ("their access has not begun", "Change its first day."),
    Reason.EXPIRED: ("their access has ended", "Change its last day."),
    Reason.NO_RULE: ("no rule lets them in here", "Add them to a group, or give theirs a rule."),
    Reason.OUTSIDE_HOURS: ("outside their hours", "Check the schedule, and the holidays."),
    Reason.PASSBACK: ("they have entered and not left", "Forgive them if they left unseen."),
    Reason.GALLERY_TOO_SMALL: ("too few people are enrolled for this pipeline", ""),
    Reason.GALLERY_TOO_LARGE: ("too many people are enrolled for this pipeline", ""),
    Reason.WRONG_MODEL: (
        "the centre has no matcher for the door's model",
        "See `doorward rollout status`.",
    ),
    Reason.BAD_VECTOR: ("the door sent an unusable vector", "The centre's log says how."),
    Reason.LIVENESS_UNCHECKED: ("the door did not check liveness", ""),
    Reason.NO_ANSWER: (
        "the centre did not answer",
        "Check the centre and the network, and that the door is not revoked.",
    ),
    Reason.DATABASE_AWAY: ("PINs and anti-passback need the database, which was unavailable", ""),
    Reason.UNVERIFIED: (
        "the door reported a decision that the site never signed",
        "Revoke the door.",
    ),
    Reason.REPEATED_REFUSALS: ("repeated refusals", ""),
    Reason.DURESS: ("a duress PIN was used", ""),
    Reason.FORCED: ("the door was forced open", ""),
    Reason.HELD_OPEN: ("the door was held open", ""),
    Reason.TAMPER: ("the tamper switch opened", ""),
    Reason.LOCK_FAILED: ("the lock did not confirm a command", "Check the relay and its wiring."),
    Reason.CAMERA_LOST: ("the camera stopped sending, or froze", ""),
    Reason.CAMERA_OBSTRUCTED: (
        "the camera is covered or has moved",
        "Look at it. If its new view is right, accept that on the door's page.",
    ),
    Reason.CAMERA_SLOW: ("the camera sends too few frames", "It must send 5 a second."),
    Reason.UNKNOWN_WAITING: ("an unknown person is waiting at the door", ""),
    Reason.TAILGATING: ("more people passed than were granted", ""),
    Reason.DOOR_OFFLINE: ("the door stopped reporting", "Check its power and its network."),
    Reason.CENTRE_DISK_LOW: (
        "the centre's disk is nearly full",
        "Free some space. The centre's log names the directory.",
    ),
    Reason.COPY_BEHIND: (
        "the site's continuous copy is out of date",
        "Check the disk that holds the journal. The centre's log says why.",
    ),
    Reason.RESTORE_REVIEW: (
        "the restored site is held for review",
        "`doorward review` says which doors it waits for, or what to approve.",
    ),
    Reason.SHARED_OPENING: ("several people were granted, and the door opened once", ""),
    Reason.NOT_OPENED: ("the lock was released, but the door stayed shut", ""),
}


def describe_reason(reason: str) -> str:
    """Return the description of `reason`, or the code itself if it is from a newer release."""
    return _TEXTS.get(reason, (reason, ""))[0]


def get_reason_advice(reason: str) -> str:
    return _TEXTS.get(reason, (reason, ""))[1]
