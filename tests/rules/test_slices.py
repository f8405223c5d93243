"""Work in slices gives what work on the whole text gives, wherever the edges fall."""

import re
from hashlib import sha256

import pytest

from rules.provenance.targets import addresses
from rules.text import slices
from rules.text.detectors import PERSONAL, SECRETS, Detection
from rules.text.links import find_links

TEXT = (
    "Write to ann.o'neil@corp.example, not socket.io, or see ![a [b] c](https://img.example/p.png?q=1) and\n\n"
    '<img src="//other.example/a b"> <mailto:x@y.example> www.shop.example/x main.py https\\://hidden.example. '
    "Pay FR76 3000 6000 0112 3456 7890 189 by 4111 1111 1111 1111, or call +33 6 12 34 56 78 from 10.1.2.3.\n"
    'API_KEY = "k3Yq8ZxT1b" mysql -u root -phunter22 Zoë \ud83d 😀 x\\nghp_a1B2c3D4e5F6g7H8i9J0k1L2 '
    "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY----- end.example.com"
)


@pytest.fixture(params=[1, 2, 3, 7, 50])
def use_small_slices(request, monkeypatch):
    def use():
        for name in "COPIED_CHARS", "SEARCHED_CHARS", "MAX_JOINED_CHARS", "MAX_UNSLICED_CHARS":
            monkeypatch.setattr(slices, name, request.param)

    return use


@pytest.mark.parametrize("find", [find_links, addresses, Detection(SECRETS + PERSONAL).spans])
def test_links_addresses_and_secrets_are_found_across_every_edge(find, use_small_slices):
    texts = [" " * shift + TEXT for shift in range(50)]
    whole = list(map(find, texts))
    use_small_slices()
    assert list(map(find, texts)) == whole
    assert len(whole[0]) >= 7


@pytest.mark.parametrize(
    "pattern",
    [r"\bex\w+", r"(?<=Pay )\w+", r"^\w+|\w+$", r"(?i)ZOË|api_key", r"(?s)BEGIN.*END", r"(?x) (\d) \1  # twice", "§"],
)
def test_a_pattern_keeps_its_flags_and_sees_beyond_the_slice(pattern, use_small_slices):
    use_small_slices()
    compiled = re.compile(pattern)
    assert [one.regs for one in slices.find_all(compiled, TEXT)] == [one.regs for one in compiled.finditer(TEXT)]
    assert slices.remove_all(compiled, TEXT) == compiled.sub("", TEXT)
    for start in range(0, len(TEXT), 5):
        end = min(start + 200, len(TEXT))
        assert repr(slices.search(compiled, TEXT, start, end)) == repr(compiled.search(TEXT, start, end))


def test_bytes_and_hashes_do_not_depend_on_the_slices(use_small_slices):
    use_small_slices()
    hasher = sha256()
    slices.hash_texts(hasher, ["", TEXT, "\ude00", TEXT])
    assert hasher.digest() == sha256(f"{TEXT}\ude00{TEXT}".encode("utf-8", "surrogatepass")).digest()
    assert slices.utf8(TEXT) == TEXT.encode("utf-8", "replace")
