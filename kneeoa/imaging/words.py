"""Sides, views and body parts as people and machines write them."""

import re
import unicodedata

FRONTAL, LATERAL, OTHER = "", "lateral view", "other view or body part"


def _words(*choices: str) -> re.Pattern[str]:
    """Matches any of the patterns, which are given with spaces between, as a whole word."""
    return re.compile(rf"(?<![^\W\d_])(?:{'|'.join(' '.join(choices).split())})(?![^\W\d_])")


_SIDE = re.compile(r"(?:\d\s*[:=]\s*)?(l|lt|left|r|rt|right|b|both|bilateral)(?:[ _]knees?)?")
_SIDES = {
    "L": _words(
        r"left lt lft l(?!\d|.?spine) links linke[rsn]? gauche izquierd[ao] izq(?:d[ao])?",
        r"sinistr[ao] esquerd[ao] esq lew[aeoy] lewego vanster venstre vasen лев\w+ слева 左 좌측?",
    ),
    "R": _words(
        r"right rt rgt r(?!\d|/o) rechts rechte[rsn]? droite? derech[ao] dch[ao] destr[ao] dexter",
        r"direit[ao] praw[aeoy] prawego hoger høyre højre oikea прав\w+ справа 右 우측?",
    ),
    "B": _words(
        r"both bilat\w* bil b/l beide\w* beidseit\w* bds bdz deux amb[ao]s entramb[ei]",
        "обоих [両双雙] 양측",
    ),
}
# Short forms that mean a side only beside their own language's word for the knee.
_SHORT_SIDES = [
    (_words(knee), {"L": _words(left), "R": _words(right)})
    for knee, left, right in [
        (r"knie\w*", "li lks", "re"),
        ("genou", "g gche", r"(?<!\d)d(?!') dt drt dte"),
        ("ginocchio", "sx sn sin", r"(?<!^)dx ds"),
        ("rodilla", "izda", "der"),
        ("joelho", "e$", r"dir (?<!\d)d"),
        (r"kna(?:led)?", "sin va", r"(?<!^)dx ho"),
        ("kolan[oa]", "lew", "p"),
        ("diz", "sol", "sag"),
    ]
]
_FRONTAL = r"ap pa frontal\w? antero.?posterior\w? postero.?anterior\w? rosenberg face schuss"
_FRONTAL += r" frente прям\w+ 正"
_SLANTED = r"obl obli[cq]\w+ schrag axial\w? tangential\w? tangentiel\w*"
_VIEWS = {
    FRONTAL: _words(_FRONTAL),
    LATERAL: _words(
        r"[lr]?lat laterale? laterolateral\w? medio.?lateral latero.?medial sagittal",
        r"seitl(?:ich)? profil[eo]? perfil боков\w+ [侧側](?=\s*[位面])",
    ),
    OTHER: _words(_SLANTED, "skyline sunrise sunset merchant laurin settegast hughston defile"),
}
# `AP oblique` is one view, whereas `AP/oblique` is two.
_SLANTED_FRONTAL = re.compile(
    "{0}[ -]+{1}|{1}[ -]+{0}".format(_words(_FRONTAL).pattern, _words(_SLANTED).pattern)
)
_VIEW_POSITIONS = {LATERAL: _words("ll rl ml lm lld rld"), OTHER: _words("rlo llo [lr][ap]o mlo")}
_KNEE = _words(
    r"knees? knie\w* genoux? rodillas? ginocchi[oa] joelhos? kna(?:led)? kne knæ kolan\w+ diz",
    r"polvi колен\w+ 膝 무릎 hka (?:long|full|whole).?(?:leg|limb)s? leg.?length ganzbein\w*",
    r"(?:hips?|pelvis)\W+(?:to\W+)?(?:ankles?|foot|feet) lower\W+(?:limb|extremit)\w*",
)
_ELSEWHERE = _words(
    "hips? pelvis ankles? foot feet toes? calcaneus hands? fingers? thumb wrists? forearm elbows?",
    "humerus shoulders? clavicle chest thorax ribs? [ctl]?s?spine skull abdomen breast",
    r"hufte becken sprunggelenk osg fuss handgelenk ell(?:en)?bogen schulter [bhl]ws",
    "hanche bassin cheville pied poignet coude epaule rachis",
    "cadera tobillo muneca codo hombro torax anca bacino caviglia polso gomito spalla torace",
)


def _plain(text: str) -> str:
    """Lower case without accents, with words apart that are written together."""
    marked = unicodedata.normalize("NFKD", text.casefold())
    text = unicodedata.normalize("NFC", "".join(c for c in marked if not unicodedata.combining(c)))
    text = re.sub(r"knees?|[\u4e00-\u9fff]", r" \g<0> ", text.replace("_", " "))
    text = re.sub(r"\b(bi|uni)[ -]+(?=lat)", r"\1", text)
    return " ".join(re.sub(r"\b([ap])[./-] ?([ap])\b", r"\1\2", text).split())


def _named(text: str, vocabulary: dict[str, re.Pattern[str]]) -> set[str]:
    return {meaning for meaning, words in vocabulary.items() if words.search(text)}


def parse_side(text: str) -> str | None:
    """`L`, `R`, or `B` for both. Bare numbers have no fixed meaning, so they give None."""
    found = _SIDE.fullmatch(text.strip().lower())
    return found[1][0].upper() if found else None


def sides_in(text: str) -> set[str]:
    """Which of `L`, `R` and `B` a description names."""
    text = _plain(text)
    short = (_named(text, sides) for knee, sides in _SHORT_SIDES if knee.search(text))
    return _named(text, _SIDES).union(*short)


def views_in(text: str, codes: bool = False) -> set[str]:
    """`codes` admits DICOM's view positions, which mean other things in free text."""
    text = _plain(text)
    if not _VIEWS[LATERAL].search(text):  # Or it is a list, such as `LAT AP OBL`.
        text = _SLANTED_FRONTAL.sub("oblique", text)
    return _named(text, _VIEWS) | (_named(text, _VIEW_POSITIONS) if codes else set())


def is_of_knee(text: str) -> bool | None:
    """None where the text names no body part, or the knee among others."""
    rest, knee = _KNEE.subn(" ", _plain(text))
    return bool(knee) if bool(knee) != bool(_ELSEWHERE.search(rest)) else None


def parse_view(text: str, codes: bool = True) -> str | None:
    """Why a view cannot be graded; empty for a frontal one, and None if the text does not say."""
    views = {OTHER} if is_of_knee(text) is False else views_in(text, codes)
    # `KNEE AP/LAT` names a study, of which this may be the frontal film.
    return next((view for view in (FRONTAL, OTHER, LATERAL) if view in views), None)
