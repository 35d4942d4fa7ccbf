"""Which rules read which language."""

from collections.abc import Sequence

from omni_ray.text.normalise import english
from omni_ray.text.normalise.draft import Rule
from omni_ray.text.normalise.locales import Locale


def rules_for(locale: Locale) -> Sequence[Rule]:
    return english.RULES if locale.language == "en" else ()
