import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import call
from tools.clean_text import clean_text
from tools.word_count import word_count

COUNTS = {
    "": 0,
    " \n\t": 0,
    "one two\nthree\tfour": 4,
    "don't re-enter, please!": 3,
    "café\u00a0au lait": 3,
    "\ufeff hello": 1,
    "a \u200b b": 2,
    "你好世界": 4,
    "你好，世界。": 6,
    "我用Python写 code": 5,
    "你好\u3000世界": 4,
    "𠮷野家": 3,
    "これはペンです": 7,
    "東京タワーへ行く": 8,
    "か\u3099き": 2,
    "葛\U000e0100城": 2,
    "ＡＢＣ１２３ です": 3,
    "안녕하세요 세계": 2,
}


@pytest.mark.parametrize(("text", "words"), COUNTS.items(), ids=ascii)
def test_word_count(text, words):
    assert json.loads(word_count({"text": text})) == {"words": words}


def clean(text, **options):
    return json.loads(clean_text({"text": text, **options}))["text"]


def tags(text):
    return "".join(chr(0xE0000 + ord(character)) for character in text)


CLEANED = {
    "  a \t b\u00a0\u3000c  ": "a b c",
    "a\r\nb\rc\u2028d \n \n\n\n e": "a\nb\nc\nd\n\ne",
    "a\0b\x07c\x7f\x9fd\ud800": "abcd",
    "\ufeffze\u200bro\u2060wi\u200cd\u200dth\u00ad": "zerowidth",
    "中\u200b文\u200d字": "中文字",
    "\u202eabc\u202c": "abc",
    "\x1b[1;31mred\x1b[0m\x1b]0;title\x07": "red",
    "e\u200b\u0301": "é",
    f"hi{tags('hidden')} 🏴{tags('hidden')}\U000e007f": "hi 🏴",
}


@pytest.mark.parametrize(("text", "cleaned"), CLEANED.items(), ids=ascii)
def test_clean_text(text, cleaned):
    assert clean(text) == cleaned


@pytest.mark.parametrize(
    "text",
    ["👨\u200d👩\u200d👧", "❤\ufe0f\u200d🔥", f"🏴{tags('gbsct')}\U000e007f", "می\u200cخواهم", "क्\u200dष", "x²，ﬁ"],
)
def test_characters_that_carry_meaning_are_kept(text):
    assert clean(text) == text


def test_options():
    assert clean("ＡＢ ﬁ ①", form="NFKC") == "AB fi 1"
    assert clean("é", form="NFD") == "e\u0301"
    assert clean("if x:\r\n\t  y\u200b\n", whitespace="keep") == "if x:\n\t  y\n"


@settings(deadline=None, database=None, derandomize=True, max_examples=300)
@given(
    st.text(st.characters() | st.sampled_from(" \r\n\u200d\u200c\u0301\x1b[m👩ی™")),
    st.sampled_from(["NFC", "NFKC", "NFD", "NFKD"]),
)
def test_clean_text_is_normal_and_stays_as_it_is(text, form):
    cleaned = clean(text, form=form)

    assert unicodedata.is_normalized(form, cleaned)
    assert clean(cleaned, form=form) == cleaned


def test_both_run_in_workers(project):
    runner = project.runner("text_processing")

    assert call(runner, "word_count", {"text": "你好 world"}) == {"words": 3}
    assert call(runner, "clean_text", {"text": "你\u200b好\ud800  world"}) == {"text": "你好 world"}
