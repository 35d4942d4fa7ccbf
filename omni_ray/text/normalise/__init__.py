"""Text normalisation: the rules that turn written forms into words. `text.spoken` is its API.

Number words come from CLDR's rules (unicode-rbnf), and the names of units, currencies and months
from CLDR's data (Babel). The rules here decide what a form is: a year, a count or a code.
"""
