import pytest
import yaml

from omni_ray.config import Args, parse
from omni_ray.errors import ConfigError
from tests.text.reading import script, words

LEXICON = {
    "nginx": "engine ex",
    "US": "United States",
    "Polish": "Poh-lish",
    "polish": "pollish",
    "Siobhán": {"say": "shivawn", "ipa": "ʃɪˈvɔːn"},
    "New York": "noo yawk",
    "New York Times": "the paper",
    "Yahoo! Mail": "web mail",
    "C++": "see plus plus",
    "GPT": "gee pee tee",
    "don": "dawn",
    "3": "tree",
    "O'Neil": "oh neel",
    "[sic]": "",
    "银行": "银杭",
    "กรุงเทพ": "Bangkok",
}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('Nginx, "NGINX" or (**nginx**)?', 'engine ex, "engine ex" or (engine ex)?'),
        ("nginx’s nginx-based nginxes", "engine ex’s engine ex-based nginxes"),
        ("Tell us the US way.", "Tell us the United States way."),
        ("Polish polish NEW YORK new york", "Poh-lish pollish noo yawk new york"),
        ("Dr. Siobha\u0301n and O’Neil", "doctor shivawn and oh neel"),
        ("New York Times of New  York or new\nyork.", "the paper of noo yawk or new york."),
        ("Yahoo! Mail is C++.", "web mail is see plus plus."),
        ("GPT-4 says don't, don.", "gee pee tee-four says don't, dawn."),
        ("กรุงเทพ", "Bangkok"),
        ("3 or 3.5 [sic]", "tree or three point five"),
        ("[it](https://a.example/nginx) <sub alias='nginx'>US</sub>", "it nginx"),
    ],
)
def test_what_the_lexicon_changes(text, said):
    assert script(text, lexicon=LEXICON) == said


def test_it_applies_with_normalising_off_and_in_scripts_without_spaces():
    assert script("nginx at 6:00", lexicon=LEXICON, normalise=False) == "engine ex at 6:00"
    assert words("我去银行了。", lexicon=LEXICON, locale="zh") == [("我去银行了。", "我去银杭了。")]


def test_each_written_word_keeps_its_place():
    assert words("New York, Siobhán's niche.", lexicon=LEXICON | {"niche": "/niːʃ/"}) == [
        ("New", "noo"),
        ("York,", "yawk,"),
        ("Siobhán's", "shivawn's", "ʃɪˈvɔːnz"),
        ("niche.", "niche.", "niːʃ"),
    ]


@pytest.mark.parametrize(
    ("lexicon", "problem"),
    [
        ("{no: number}", "put the word for 'number' in quotes; YAML read it as False"),
        ("{911: nine one one}", "in quotes; YAML read it as 911"),
        ("{nay: no}", r"lexicon\.nay: give a respelling .* as False"),
        ("{nginx: }", r"lexicon\.nginx: give a respelling .* as None"),
        ("{nginx: {say: }}", r"lexicon\.nginx: give a respelling"),
        ("{niche: [niːʃ]}", r"lexicon\.niche: give a respelling or /IPA/"),
        ("{niche: {phoneme: x}}", r"lexicon\.niche\.phoneme: unknown key"),
        ("{'->': to}", "'->' has no letter or digit"),
        ("words.txt", "it takes a mapping of words to pronunciations"),
    ],
)
def test_a_surprise_in_the_config_is_named(lexicon, problem):
    with pytest.raises(ConfigError, match=problem):
        parse(Args, {"tts": "any", "lexicon": yaml.safe_load(lexicon)}, "args")
