"""The tags that CosyVoice3's tokenizer has a token for: sounds, emphasis and pronunciation."""

import re

# In the order of their ids. The phones follow them, in the order of their spelling.
SOUNDS = (
    "[breath] <strong> </strong> [noise] [laughter] [cough] [clucking] [accent] [quick_breath] "
    "<laughter> </laughter> [hissing] [sigh] [vocalized-noise] [lipsmack] [mn]"
)
CMU_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
CMU_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
PINYIN_INITIALS = "b c ch d f g h j k l m n p q r s sh t w x y z zh"
PINYIN_FINALS = (
    "a ā á ǎ à  ai āi ái ǎi ài  an ān án ǎn àn  ang āng áng ǎng àng  ao āo áo ǎo ào  "
    "e ē é ě è  ei ēi éi ěi èi  en ēn én ěn èn  eng ēng éng ěng èng  ér ěr èr  "
    "i ī í ǐ ì  iā iá iǎ ià  ian iān ián iǎn iàn  iāng iáng iǎng iàng  iāo iáo iǎo iào  "
    "iē ié iě iè  in īn ín ǐn ìn  ing īng íng ǐng ìng  iōng ióng iǒng iòng  iu iū iú iǔ iù  "
    "o ō ó ǒ ò  ong ōng óng ǒng òng  ou ōu óu ǒu òu  u ū ú ǔ ù  uā uá uǎ uà  uāi uái uǎi uài  "
    "uān uán uǎn uàn  uang uāng uáng uǎng uàng  ue uē ué uě uè  uī uí uǐ uì  un ūn ún ǔn ùn  "
    "uo uō uó uǒ uò  vè  ǘ ǚ ǜ"
)
STRESSED = [vowel + stress for vowel in CMU_VOWELS.split() for stress in ("", "0", "1", "2")]
PHONES = sorted([*STRESSED, *f"{CMU_CONSONANTS} {PINYIN_INITIALS} {PINYIN_FINALS}".split()])
CONTROL = "<|endofsystem|>"  # it has an id among them, and is never taken from a user's text

ADDED_TOKENS = (*SOUNDS.split(), CONTROL, *(f"[{phone}]" for phone in PHONES))
TAGS = frozenset(ADDED_TOKENS) - {CONTROL}
TAG = re.compile(f"({'|'.join(map(re.escape, sorted(TAGS)))})")


def split_at_tags(text: str) -> list[str]:
    """The tags in a text, and the runs of text between them."""
    return [part for part in TAG.split(text) if part]
