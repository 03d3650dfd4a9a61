"""Pages are decoded rightly whether their character set is declared, missing or wrong."""

import pytest

from tools._builtin.charsets import decode

CHINESE = "今天上午，市图书馆的新馆正式向读者开放。馆内藏书超过两百万册，并设有专门的儿童阅览区。"
TEXTS = {
    "gbk": CHINESE,
    "big5": "今天上午，市立圖書館的新館正式向讀者開放。館內藏書超過兩百萬冊，並設有專門的兒童閱覽區。",
    "shift_jis": "今日の午前、市立図書館の新館が開館しました。蔵書は二百万冊を超え、子ども向けの閲覧室もあります。",
    "euc-jp": "今日の午前、市立図書館の新館が開館しました。蔵書は二百万冊を超え、子ども向けの閲覧室もあります。",
    "euc-kr": "오늘 오전 시립 도서관의 새 건물이 문을 열었습니다. 장서는 이백만 권이 넘고 어린이 열람실도 있습니다.",
    "windows-1251": "Сегодня утром открылось новое здание городской библиотеки. В нём более двух миллионов книг.",
    "windows-1252": "La nouvelle bibliothèque a ouvert ce matin, près du théâtre : déjà deux millions d’ouvrages.",
    "utf-8": CHINESE + " café 🙂",
}


def page(text, meta=None):
    head = f'<meta http-equiv="Content-Type" content="text/html; charset={meta}">' if meta else ""
    return f"<html><head>{head}<script>{'var x = 1;' * 2000}</script></head><body><p>{text}</p></body></html>"


@pytest.mark.parametrize("encoding", TEXTS)
@pytest.mark.parametrize(
    ("header", "meta"),
    [
        ("{}", None),
        (None, "{}"),
        (None, None),
        ("utf-8", "{}"),
        ("iso-8859-1", "{}"),
        ("utf-8", "utf-8"),
        ("iso-8859-1", None),
        ("no-such-set", "utf-16"),
        ("rot13", "unicode_escape"),
    ],
)
def test_text_survives(encoding, header, meta):
    header, meta = (label and label.format(encoding) for label in (header, meta))
    html = page(TEXTS[encoding], meta)

    assert TEXTS[encoding] in decode(html.encode(encoding), header)


@pytest.mark.parametrize(
    ("text", "encoding", "header"),
    [
        (CHINESE, "utf-8", "gbk"),
        (CHINESE, "utf-8-sig", "gbk"),
        (CHINESE, "utf-16", "utf-8"),
        (CHINESE, "utf-16-le", "utf-16le"),
        ("镕𠮷", "gb18030", "gb2312"),
        ("こんにちは", "iso2022_jp", "iso-2022-jp"),
        ("é", "latin-1", "iso-8859-1"),
        ("“quoted”", "cp1252", "iso-8859-1"),
    ],
)
def test_awkward_declarations(text, encoding, header):
    assert decode(page(text).encode(encoding), header) == page(text)


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_stray_byte_or_a_cut_character_costs_only_itself(encoding):
    whole = CHINESE.encode(encoding)

    assert decode(whole + b" \xff " + whole, encoding).count(CHINESE) == 2
    assert decode(whole[:-1], encoding).startswith(CHINESE[:-1])
