"""Which rules read which language."""

from collections.abc import Sequence

from omni_ray.text.normalise import chinese, english, european, other
from omni_ray.text.normalise.draft import Rule
from omni_ray.text.normalise.european.vocabulary import VOCABULARIES
from omni_ray.text.normalise.locales import Locale

RULES: dict[str, Sequence[Rule]] = {"en": english.RULES, "zh": chinese.RULES}
RULES |= dict.fromkeys(VOCABULARIES, european.RULES)


def rules_for(locale: Locale) -> Sequence[Rule]:
    return RULES.get(locale.language, other.RULES if locale.cldr else ())
