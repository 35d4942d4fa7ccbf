"""Street addresses: house numbers, kinds of street, states and postcodes."""

import re

from omni_ray.text.normalise.draft import Found, Reading, Rules, any_of, behind, table
from omni_ray.text.normalise.english.grammar import (
    DOT,
    MONTH_NAMES,
    NEW_SENTENCE,
    WEEKDAYS,
    in_pairs,
)
from omni_ray.text.normalise.numerals import END, START, digits, letters

STREETS = table("""
    St: Street; Dr: Drive; Ave Av: Avenue; Rd: Road; Blvd: Boulevard; Ln: Lane; Ct: Court;
    Pl: Place; Hwy: Highway; Pkwy: Parkway; Sq: Square; Ter: Terrace; Cir: Circle; Cres: Crescent
""")
SIDES = table(
    "N: North; S: South; E: East; W: West; "
    "NE: Northeast; NW: Northwest; SE: Southeast; SW: Southwest"
)
STATES = table("""
    AL: Alabama; AK: Alaska; AZ: Arizona; AR: Arkansas; CA: California; CO: Colorado;
    CT: Connecticut; DE: Delaware; DC: D-C; FL: Florida; GA: Georgia; HI: Hawaii; ID: Idaho;
    IL: Illinois; IN: Indiana; IA: Iowa; KS: Kansas; KY: Kentucky; LA: Louisiana; ME: Maine;
    MD: Maryland; MA: Massachusetts; MI: Michigan; MN: Minnesota; MS: Mississippi; MO: Missouri;
    MT: Montana; NE: Nebraska; NV: Nevada; NH: New Hampshire; NJ: New Jersey; NM: New Mexico;
    NY: New York; NC: North Carolina; ND: North Dakota; OH: Ohio; OK: Oklahoma; OR: Oregon;
    PA: Pennsylvania; RI: Rhode Island; SC: South Carolina; SD: South Dakota; TN: Tennessee;
    TX: Texas; UT: Utah; VT: Vermont; VA: Virginia; WA: Washington; WV: West Virginia;
    WI: Wisconsin; WY: Wyoming
""")
ALSO_WORDS = {"OK", "HI", "OH", "OR", "IN", "ME", "ID", "MD", "MA", "MS", "LA", "PA", "AR", "CT"}
NAME = rf"(?!(?:{'|'.join([*WEEKDAYS, *MONTH_NAMES])}|[AP]M)\b)(?:[A-Z][\w'’]*|\d+(?:st|nd|rd|th))"
STREET = any_of([*STREETS, *STREETS.values(), "Way", "Broadway"])
NUMBERED = re.compile(rf"(?<![Ii]n )\b\d+[A-Z]? (?:[NSEW]\.? )?(?:{NAME} ){{1,3}}$")
NAMED = re.compile(rf"\S {NAME} $|^{NAME} $")
SURNAME = re.compile(rf"\.? (?!{NEW_SENTENCE}|(?:[NS][EW]|Apt|Suite)\b)[A-Z]")

after_town = behind(r"(?-i:[A-Z][a-z]+),")
after_placed_town = behind(
    rf"(?:\b(?:in|from|to|near|of)|\b{STREET}\.?,|\d,) (?-i:(?:[A-Z][a-z]+\.? ){{0,2}}[A-Z][a-z]+),"
)

RULES = Rules()


@RULES.add(
    rf"{START}(?<![Ii]n )(?<![$€£])(?P<house>\d{{1,5}})(?P<flat>[A-D])? "
    rf"(?:(?P<side>{any_of(SIDES)}\.?) )?"
    rf"(?=(?:{NAME} ){{1,3}}{STREET}\b|Broadway)"
)
def house_number(found: Found) -> Reading:
    return {
        "house": in_pairs(found["house"], found.locale),
        "flat": letters(found["flat"], found.locale),
        "side": SIDES.get(found["side"].rstrip("."), ""),
    }


@RULES.add(rf"\b(?P<kind>(?P<short>{any_of(STREETS)})\b{DOT})(?:,? (?P<side>[NS][EW])\b)?")
def street(found: Found) -> Reading:
    after = found[0][len(found["short"]) :] + found.after
    if not is_street(found.before, found["short"], after):
        return None
    return {"kind": STREETS[found["short"]], "side": SIDES.get(found["side"], "")}


@RULES.add(rf"\b(?P<state>{any_of(STATES)})\b(?: (?P<zip>\d{{5}}(?:-\d{{4}})?){END})?")
def state(found: Found) -> Reading:
    is_plain = found["state"] not in ALSO_WORDS and after_town(found)
    has_zip = found["zip"] and (found["state"] != "ID" or after_town(found))
    if not (has_zip or is_plain or after_placed_town(found)):
        return None
    return {"state": STATES[found["state"]], "zip": digits(found["zip"], found.locale)}


@RULES.add(rf"\b{any_of(STATES.values())},? (?P<zip>\d{{5}}(?:-\d{{4}})?){END}")
def zip_after_a_name(found: Found) -> Reading:
    return {"zip": digits(found["zip"], found.locale)}


def is_street(before: str, short: str, after: str) -> bool:
    """Whether a short form such as "Dr" or "St" ends a street's name, and starts no person's."""
    if short not in ("St", "Dr"):
        return bool(NAMED.search(before)) or (
            short in ("Ave", "Blvd", "Hwy") and not SURNAME.match(after)
        )
    return bool(NUMBERED.search(before) or (NAMED.search(before) and not SURNAME.match(after)))
