"""The rules for German, French, Spanish, Italian and Portuguese, in order."""

from omni_ray.text.normalise.european import amounts, dates

RULES = (*amounts.PHONES, *dates.RULES, *amounts.RULES)
