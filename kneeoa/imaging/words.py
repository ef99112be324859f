"""Sides and views as people and machines write them."""

import re

_SIDE = re.compile(r"(?:\d\s*[:=]\s*)?(l|lt|left|r|rt|right|b|both|bilateral)(?:[ _]knees?)?")
_FRONTAL = {"ap", "pa", "frontal", "anteroposterior", "posteroanterior", "rosenberg"}
_LATERAL = {"lat", "lateral", "llat", "rlat", "mediolateral", "lateromedial", "seitlich", "profil"}
_LATERAL_CODES = {"ll", "rl", "ml", "lm"}
_AXIAL = {"skyline", "sunrise", "axial", "tangential", "merchant", "oblique"}
_ELSEWHERE = {"hip", "pelvis", "ankle", "foot", "hand", "wrist", "elbow", "shoulder", "chest"}
_ELSEWHERE |= {"spine", "cspine", "tspine", "lspine", "skull", "abdomen"}


def parse_side(text: str) -> str | None:
    """`L`, `R`, or `B` for both. Bare numbers have no fixed meaning, so they give None."""
    found = _SIDE.fullmatch(text.strip().lower())
    return found[1][0].upper() if found else None


def parse_view(text: str, codes: bool = True) -> str | None:
    """Why a view cannot be graded; empty for a frontal one, and None if the text does not say.

    `codes` admits DICOM's two-letter view positions, which mean other things in free text.
    """
    words = set(re.findall(r"[a-z]+", text.lower()))
    if words & _AXIAL or (words & _ELSEWHERE and not words & {"knee", "knees"}):
        return "other view or body part"
    if words & _FRONTAL:  # Also `KNEE AP/LAT`, which names a study and not this film.
        return ""
    return "lateral view" if words & (_LATERAL | _LATERAL_CODES if codes else _LATERAL) else None
